#include "tools/inspect/sources.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/inspect/text.h"

namespace gputrace::inspect {
namespace {

constexpr uint64_t kMostSourceBytes = 8 << 20;
constexpr size_t kMostSourceFiles = 2000;
constexpr uint64_t kMostCellLines = 5000;

// Takes a file's lines in turn, since strings and brackets span them.
class LineCleaner {
 public:
  bool continues() const { return depth_ > 0 || !quote_.empty(); }

  std::string Clean(std::string_view line) {
    std::string code;
    while (!line.empty()) {
      const char c = line[0];
      size_t used = 1;
      if (!quote_.empty()) {
        if (c == '\\') {
          used = 2;
        } else if (line.starts_with(quote_)) {
          used = std::exchange(quote_, {}).size();
          code += '"';
        }
      } else if (c == '#') {
        break;
      } else if (c == '"' || c == '\'') {
        quote_.assign(line.starts_with(std::string(3, c)) ? 3 : 1, c);
        used = quote_.size();
        code += '"';
      } else {
        if (c == '(' || c == '[' || c == '{') ++depth_;
        if ((c == ')' || c == ']' || c == '}') && depth_ > 0) --depth_;
        code += c;
      }
      line.remove_prefix(std::min(used, line.size()));
    }
    if (quote_.size() == 1) quote_.clear();
    return std::string(Trimmed(code));
  }

 private:
  std::string quote_;
  size_t depth_ = 0;
};

std::optional<Source::Block> BlockBegunBy(std::string_view code) {
  DropPrefix(code, "async ");
  const bool is_class = DropPrefix(code, "class ");
  if (!is_class && !DropPrefix(code, "def ")) return {};
  const std::string_view name = Trimmed(code.substr(0, code.find_first_of("(:[")));
  return Source::Block{.name = std::string(name), .is_class = is_class};
}

}  // namespace

Source ParseSource(const std::string& text) {
  constexpr size_t kDeepestBlock = 100;
  Source source;
  LineCleaner cleaner;
  std::vector<std::pair<size_t, int>> open;  // With the indentation of each.
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  for (const std::string& line : lines) {
    const bool continues = cleaner.continues();
    Source::Line& added = source.lines.emplace_back(Source::Line{.code = cleaner.Clean(line)});
    const uint32_t number = source.lines.size();
    if (!continues && !added.code.empty()) {
      const size_t indentation = line.find_first_not_of(" \t");
      while (!open.empty() && open.back().first >= indentation) open.pop_back();
      if (auto block = BlockBegunBy(added.code); block && open.size() < kDeepestBlock) {
        block->first = number;
        block->outer = open.empty() ? -1 : open.back().second;
        open.emplace_back(indentation, source.blocks.size());
        source.blocks.push_back(std::move(*block));
      }
    }
    if (!open.empty()) added.block = open.back().second;
    for (const auto& [indentation, block] : open) source.blocks[block].last = number;
  }
  return source;
}

std::string Source::FunctionAt(uint32_t line) const {
  std::string name;
  for (int at = lines[line - 1].block; at >= 0; at = blocks[at].outer) {
    name.insert(0, blocks[at].name + (name.empty()          ? ""
                                      : blocks[at].is_class ? "."
                                                            : ".<locals>."));
  }
  return name.empty() ? "<module>" : name;
}

Sources::Sources(ObjectReader& reader, const Roots& roots, ReadFile read)
    : reader_(&reader), roots_(&roots), read_(std::move(read)) {}

Address Sources::CachedLines() const {
  const Module* module = roots_->Named("linecache");
  return module == nullptr ? 0 : reader_->python().Lookup(module->globals, "cache");
}

const std::map<std::string, uint32_t, std::less<>>& Sources::CellNumbers() {
  if (cell_numbers_) return *cell_numbers_;
  auto& numbers = cell_numbers_.emplace();
  const Module* module = roots_->Named("IPython.core.interactiveshell");
  if (module == nullptr) return numbers;
  const Interpreter& python = reader_->python();
  const Address shell =
      reader_->Attribute(python.Lookup(module->globals, "InteractiveShell"), "_instance");
  python.ForEachItem(reader_->Attribute(reader_->Attribute(shell, "compile"), "_filename_map"),
                     [&](Address file, Address count) {
                       if (const auto number = python.Number(count))
                         numbers[python.Text(file)] = *number;
                     });
  // Before IPython 8 the number is only in the name, and only outside Jupyter.
  python.ForEachItem(CachedLines(), [&](Address file, Address) {
    const std::string name = python.Text(file);
    std::string_view rest = name;
    uint32_t number = 0;
    if (DropPrefix(rest, "<ipython-input-") &&
        absl::SimpleAtoi(std::string(rest.substr(0, rest.find('-'))), &number)) {
      numbers.emplace(name, number);
    }
  });
  return numbers;
}

std::optional<Cell> Sources::CellOf(std::string_view file) {
  const auto number = CellNumbers().find(file);
  if (number == CellNumbers().end()) return {};
  const Interpreter& python = reader_->python();
  Cell cell = {.number = number->second};
  // An entry is (size, time, lines, name).
  const Address lines = python.TupleItem(python.Lookup(CachedLines(), file), 2);
  const Address items = python.Field(lines, python_body::kListItems);
  for (uint64_t i = 0; i < std::min(reader_->LengthOf(lines).value_or(0), kMostCellLines); ++i) {
    const std::string line = python.Text(python.memory().Read(items + i * kWord));
    cell.lines.emplace_back(TrimmedRight(line));
  }
  return cell;
}

const Source& Sources::Of(const std::string& file) {
  const auto [found, added] = sources_.try_emplace(file);
  if (added && !file.empty() && bytes_ < kMostSourceBytes) {
    const std::optional<Cell> cell = CellOf(file);
    const std::string text = cell ? absl::StrJoin(cell->lines, "\n") : read_(file);
    bytes_ += text.size();
    if (!text.empty()) found->second = ParseSource(text);
    found->second.file = file;
  }
  return found->second;
}

std::vector<const Source*> Sources::OfUser() {
  std::map<std::string, std::string> modules;  // By file.
  for (const Module& module : roots_->modules()) {
    if (!module.users) continue;
    // A script loses its __file__ when it has run to its end, and its loader still knows.
    const Interpreter& python = reader_->python();
    const std::string file =
        !module.file.empty()
            ? module.file
            : python.Text(reader_->Attribute(python.Lookup(module.globals, "__loader__"), "path"),
                          kPage);
    if (file.ends_with(".py")) modules.emplace(file, module.name);
  }
  for (const auto& [file, number] : CellNumbers()) modules.emplace(file, "__main__");
  std::vector<const Source*> all;
  if (modules.size() > kMostSourceFiles) return {};
  // On a busy machine the search has used up a question's time, and most jobs have few sources.
  if (!grace_) grace_ = Deadline::Clock::now() + std::chrono::milliseconds(100);
  const auto end = std::max(*grace_, reader_->deadline().end());
  for (const auto& [file, module] : modules) {
    const bool late = !sources_.contains(file) && Deadline::Clock::now() > end;
    if (bytes_ >= kMostSourceBytes || late) return {};
    all.push_back(&Of(file));
    sources_[file].module = module;
  }
  return all;
}

}  // namespace gputrace::inspect
