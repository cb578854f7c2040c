#include "tools/inspect/sites.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "tools/inspect/frames.h"
#include "tools/inspect/text.h"

namespace gputrace::inspect {
namespace {

using std::string_view;

constexpr std::array<string_view, 12> kAddingMethods = {
    ".append(", ".appendleft(", ".extend(", ".extendleft(", ".insert(", ".add(",
    ".update(", ".setdefault(", ".put(",    ".put_nowait(", ".push(",   ".write("};

bool IsNameCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c);
}

// One place where a line has a name.
struct Mention {
  string_view receiver;  // "self" in self.name; ")" in f().name; empty for a bare name.
  string_view before;    // Before the receiver too.
  string_view after;
};

std::vector<Mention> MentionsIn(string_view code, string_view name) {
  std::vector<Mention> mentions;
  for (size_t at = code.find(name); at != string_view::npos; at = code.find(name, at + 1)) {
    const string_view after = code.substr(at + name.size());
    if ((at > 0 && IsNameCharacter(code[at - 1])) || (!after.empty() && IsNameCharacter(after[0])))
      continue;
    Mention mention = {.before = code.substr(0, at), .after = after};
    if (at >= 2 && mention.before.ends_with('.')) {
      mention.before.remove_suffix(1);
      size_t start = mention.before.size() - 1;
      while (start > 0 && IsNameCharacter(mention.before[start]) &&
             IsNameCharacter(mention.before[start - 1]))
        --start;
      mention.receiver = mention.before.substr(start);
      mention.before = mention.before.substr(0, start);
    }
    mentions.push_back(mention);
  }
  return mentions;
}

bool IsAssignment(string_view rest) { return rest.starts_with('=') && !rest.starts_with("=="); }

bool Adds(const Mention& mention, string_view name) {
  string_view rest = mention.after;
  const bool indexed = rest.starts_with('[');
  for (int depth = 0; !rest.empty() && (depth > 0 || rest[0] == '['); rest.remove_prefix(1)) {
    depth += rest[0] == '[' ? 1 : rest[0] == ']' ? -1 : 0;
  }
  rest = Trimmed(rest);
  if (std::ranges::any_of(kAddingMethods,
                          [&](string_view method) { return rest.starts_with(method); }) ||
      rest.starts_with("+=") || rest.starts_with("|=") || mention.before.ends_with("heappush(")) {
    return true;
  }
  if (!IsAssignment(rest)) return false;
  if (indexed) return true;
  // total = total + loss, but not a keyword argument.
  return std::ranges::count(mention.before, '(') == std::ranges::count(mention.before, ')') &&
         std::ranges::any_of(MentionsIn(rest, name), [&](const Mention& again) {
           return again.receiver == mention.receiver && !again.after.starts_with('[');
         });
}

// Whether the function has a variable of its own by that name.
bool Binds(const Source& source, int block, string_view name) {
  const Source::Block& function = source.blocks[block];
  bool binds = false;
  for (uint32_t line = function.first; line <= function.last; ++line) {
    const string_view code = source.lines[line - 1].code;
    if (source.lines[line - 1].block != block) continue;
    for (const Mention& mention : MentionsIn(code, name)) {
      if (!mention.receiver.empty()) continue;
      if (code.starts_with("global ") || code.starts_with("nonlocal ")) return false;
      const string_view after = Trimmed(mention.after);
      // Nothing is called or indexed before it, so it is a target: `a, name = ` or `name: T = `.
      const bool target =
          mention.before.find_first_of("(=[") == string_view::npos &&
          (IsAssignment(after) ||
           ((after.starts_with(',') || after.starts_with(':')) && Contains(after, " = ")));
      binds = binds || target || line == function.first;
    }
  }
  return binds;
}

// The function whose variable a bare name is, or -1 for a global.
int ScopeOf(const Source& source, int block, string_view name) {
  while (block >= 0 && (source.blocks[block].is_class || !Binds(source, block, name))) {
    block = source.blocks[block].outer;
  }
  return block;
}

// A code object's first line is that of its first decorator.
int BlockOfCode(const Source& source, uint32_t first_line) {
  for (uint32_t line = first_line;
       line >= 1 && line <= source.lines.size() && line < first_line + 32; ++line) {
    const int block = source.lines[line - 1].block;
    if (block >= 0 && source.blocks[block].first == line) return block;
  }
  return -1;
}

bool InClassOf(const Source& source, int block, const Type& type) {
  while (block >= 0 && !source.blocks[block].is_class) block = source.blocks[block].outer;
  return block >= 0 && std::ranges::any_of(type.lineage, [&](const std::string& name) {
           return name.ends_with("." + source.blocks[block].name);
         });
}

bool RefersTo(const Source& source, int block, const Mention& mention, const Variable& variable) {
  switch (variable.scope) {
    case Variable::Scope::kGlobal:
      if (!mention.receiver.empty())
        return ("." + variable.module).ends_with("." + std::string(mention.receiver));
      // Another file may have imported it.
      return ScopeOf(source, block, variable.name) < 0 &&
             (source.module == variable.module ||
              std::ranges::any_of(
                  source.lines,
                  [&](const Source::Line& line) {
                    return line.code.starts_with("from ") &&
                           !MentionsIn(line.code, variable.name).empty();
                  }));
    case Variable::Scope::kLocal: {
      if (!mention.receiver.empty() || source.file != variable.function.file) return false;
      const int own = BlockOfCode(source, variable.function.line);
      return own >= 0 &&
             ScopeOf(source, block, variable.name) == ScopeOf(source, own, variable.name);
    }
    case Variable::Scope::kAttribute:
      if (mention.receiver == "self" || mention.receiver == "cls")
        return InClassOf(source, block, *variable.type);
      return !mention.receiver.empty();
    default:
      return false;
  }
}

// Two at most.
std::vector<SourceLine> LinesAddingTo(const std::vector<const Source*>& sources,
                                      const Variable& variable) {
  std::vector<SourceLine> found;
  if (variable.name.empty()) return found;
  for (const Source* source : sources) {
    for (uint32_t line = 1; line <= source->lines.size() && found.size() < 2; ++line) {
      const Source::Line& text = source->lines[line - 1];
      if (std::ranges::any_of(MentionsIn(text.code, variable.name), [&](const Mention& mention) {
            return Adds(mention, variable.name) && RefersTo(*source, text.block, mention, variable);
          })) {
        found.push_back({source->file, line, source->FunctionAt(line)});
      }
    }
  }
  return found;
}

std::optional<SourceLine> DecoratorOf(ObjectReader& reader, Sources& sources, Address cache) {
  const Interpreter& python = reader.python();
  const Address function = python.Field(cache, python_body::kCacheFunction);
  const Type* type = reader.types().Of(function);
  if (type == nullptr || type->shape != Shape::kFunction) return {};
  SourceLine site = DescribeCode(python, python.Field(function, python.heap().function.code));
  const Source& source = sources.Of(site.file);
  for (; site.line >= 1 && site.line <= source.lines.size(); ++site.line) {
    const std::string& code = source.lines[site.line - 1].code;
    if (!code.starts_with('@')) break;
    if (Contains(code, "cache")) return site;
  }
  return {};
}

void NameComprehension(ObjectReader& reader, Sources& sources, Address frame, Keeper& keeper) {
  if (!keeper.frame) return;
  const Source& source = sources.Of(keeper.frame->file);
  const uint32_t line = CurrentLine(reader.python(), frame);
  if (line == 0 || line > source.lines.size()) return;
  // One that is spread over lines begins with its bracket.
  constexpr uint32_t kLongestComprehension = 4;
  for (uint32_t first = line; first > 0 && line - first < kLongestComprehension; --first) {
    const string_view code = source.lines[first - 1].code;
    const size_t equals = code.find(keeper.type == "list" ? " = [" : " = {");
    const string_view name = code.substr(0, equals);
    const bool open = first == line ? Contains(code, " for ") : code.size() == equals + 4;
    if (equals != string_view::npos && open &&
        std::ranges::all_of(name, [](char c) { return IsNameCharacter(c) || c == '.'; })) {
      keeper.path = name;
      keeper.site = SourceLine{source.file, line, source.FunctionAt(line)};
      return;
    }
    if (first < line && Contains(code, " = ")) return;
  }
}

}  // namespace

void FindSite(ObjectReader& reader, Sources& sources, const Candidate& candidate, Keeper& keeper) {
  if (keeper.how == How::kGarbage) return;
  if (candidate.type->shape == Shape::kCache) {
    keeper.site = DecoratorOf(reader, sources, candidate.address);
    return;
  }
  if (candidate.unnamed) {
    if (candidate.frame != 0 && candidate.type->collection())
      NameComprehension(reader, sources, candidate.frame, keeper);
    return;
  }
  if (!candidate.trail.users) return;
  const std::vector<const Source*> users = sources.OfUser();
  std::vector<SourceLine> lines = LinesAddingTo(users, candidate.trail.variable);
  // A library's object adds to its own attributes, as in metric.update().
  if (lines.empty()) lines = LinesAddingTo(users, candidate.trail.users_variable);
  if (lines.size() == 1) keeper.site = lines[0];
}

}  // namespace gputrace::inspect
