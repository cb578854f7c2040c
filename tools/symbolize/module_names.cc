#include "tools/symbolize/module_names.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/ascii.h"
#include "tools/ledger/stages.h"

namespace gputrace {
namespace {

// How many lines before a call its loop may begin, and its module may be made.
constexpr uint32_t kLoopReach = 60;
constexpr uint32_t kClassReach = 200;
constexpr std::string_view kSelf = "self.";

bool IsInDottedName(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; }

// Consumes `blocks[i].attn`, and gives "blocks.*.attn". A slice picks no one module.
std::string TakeAttributes(std::string_view& code) {
  std::string name;
  while (!code.empty() && (IsInDottedName(code[0]) || code[0] == '[')) {
    const size_t length = code[0] == '[' ? std::min(code.find(']'), code.size() - 1) + 1 : 1;
    const std::string_view part = code.substr(0, length);
    if (code[0] != '[') name += part;
    if (code[0] == '[' && part.find(':') == part.npos) name += ".*";
    code.remove_prefix(length);
  }
  return name;
}

bool HasWord(std::string_view code, std::string_view word) {
  for (size_t at = code.find(word); at != code.npos; at = code.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || !IsInDottedName(code[at - 1])) &&
        (end == code.size() || !IsInDottedName(code[end])))
      return true;
  }
  return false;
}

// For `for i, layer in enumerate(self.layers):`, "layers.*".
std::string LoopedOver(std::string_view code) {
  code.remove_prefix(code.find(" in "));
  const size_t self = code.find("self");
  if (self == code.npos) return "";
  code.remove_prefix(self);
  std::string name = TakeAttributes(code);
  if (code.starts_with('(')) name.erase(std::min(name.rfind('.'), name.size()));  // As .values().
  return name.starts_with(kSelf) ? name.substr(kSelf.size()) + ".*" : "*";
}

// Empty before Python 3.11, whose functions have no qualified names.
std::string ClassOf(const Frame& forward) {
  const std::string_view owner =
      std::string_view(forward.function).substr(0, forward.function.rfind('.'));
  return owner == forward.function ? "" : std::string(owner.substr(owner.rfind('.') + 1));
}

bool IsWrapped(std::string_view name) {
  return name == "module" || name == "_fsdp_wrapped_module" || name == "_orig_mod" ||
         name == "_checkpoint_wrapped_module";
}

// One module's part of a stack, outermost first.
struct Activation {
  const Frame* forward() const {
    const auto found = std::ranges::find_if(frames, [](const Frame* frame) {
      return frame->function == "forward" || frame->function.ends_with(".forward");
    });
    return found != frames.end() ? *found : nullptr;
  }

  std::vector<const Frame*> frames;
};

}  // namespace

std::string ModuleNames::Before(const Frame& frame, uint32_t reach, auto wanted) {
  Frame at = frame;
  for (; at.line > 0 && frame.line - at.line <= reach; --at.line) {
    std::string code = lines_.Of(at).text;
    if (!wanted(code)) continue;
    sources_.emplace(at.file, at.line);
    return code;
  }
  return "";
}

std::vector<std::string> ModuleNames::CalleesAt(const Frame& frame) {
  const std::string line = Before(frame, 0, [](const std::string&) { return true; });
  std::vector<std::string> callees;
  for (std::string_view code = line; !code.empty();) {
    if (!IsInDottedName(code[0])) {
      code.remove_prefix(1);
      continue;
    }
    const std::string name = TakeAttributes(code);
    if (!code.starts_with('(')) continue;
    if (name.starts_with(kSelf)) {
      callees.push_back(name.substr(kSelf.size()));
    } else if (name.find('.') == name.npos) {
      const std::string loop = Before(frame, kLoopReach, [&](std::string_view other) {
        const size_t in = other.find(" in ");
        return other.starts_with("for ") && in != other.npos && HasWord(other.substr(0, in), name);
      });
      if (!loop.empty() && !LoopedOver(loop).empty()) callees.push_back(LoopedOver(loop));
    }
  }
  return callees;
}

// Of several on one line, it is the one that is made of that class.
std::string ModuleNames::CalledAt(const Frame& frame, const std::string& type) {
  const auto [entry, added] = called_.try_emplace({frame.file, frame.line, type});
  if (!added) return entry->second;
  std::vector<std::string> callees = CalleesAt(frame);
  if (callees.size() > 1) {
    std::erase_if(callees, [&](const std::string& callee) {
      const std::string made = Before(frame, kClassReach, [&](std::string_view code) {
        return code.starts_with(std::string(kSelf) + callee + " = ");
      });
      return type.empty() ||
             (made.find(" " + type + "(") == made.npos && made.find("." + type + "(") == made.npos);
    });
  }
  return entry->second = callees.size() == 1 ? callees[0] : "";
}

std::string ModuleNames::Of(const std::vector<Frame>& frames) {
  std::vector<Activation> modules;
  for (const Frame& frame : std::views::reverse(frames)) {
    if (frame.kind != Frame::Kind::kPython) continue;
    if (IsModuleCall({frame.file, frame.function})) {
      modules.emplace_back();
    } else if (!modules.empty()) {
      modules.back().frames.push_back(&frame);
    }
  }

  std::string path;
  std::string type;
  for (size_t i = 0; i < modules.size(); ++i) {
    const Frame* forward = modules[i].forward();
    const Frame* outer = i > 0 ? modules[i - 1].forward() : nullptr;
    const std::string own_type = forward != nullptr ? ClassOf(*forward) : "";
    std::string name;
    // `forward` may leave the call to another method of its class.
    for (const Frame* frame :
         outer != nullptr ? modules[i - 1].frames : std::vector<const Frame*>()) {
      if (frame->file == outer->file && !frame->function.ends_with("__call__"))
        name = CalledAt(*frame, own_type);
    }
    if (i == 0 || IsWrapped(name)) {
      type = own_type;
      continue;
    }
    const bool builtin =
        forward == nullptr || forward->file.find("/torch/nn/") != std::string::npos;
    if (name.empty() && (own_type.empty() || (builtin && !path.empty()))) break;
    const bool in_layer = path.find('*') != path.npos;
    if (name == "*" && path.empty() && !type.empty()) path = type;
    path += (path.empty() ? "" : ".") + (name.empty() ? "<" + own_type + ">" : name);
    // The parts of a repeated layer tell enough. Those of a Sequential differ in class alone.
    if (name.ends_with('*') && builtin && i + 1 == modules.size() && !own_type.empty())
      path += " (" + own_type + ")";
    if (in_layer) break;
  }
  return path.empty() ? type : path;
}

}  // namespace gputrace
