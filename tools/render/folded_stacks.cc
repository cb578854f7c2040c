#include "tools/render/folded_stacks.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "spdlog/fmt/fmt.h"
#include "tools/render/captions.h"
#include "tools/render/render.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// The format has no escapes.
std::string Field(std::string_view name) {
  std::string text = Printable(name);
  std::ranges::replace(text, ';', ',');
  return text;
}

std::string NameOf(const Frame& frame) {
  if (frame.kind == Frame::Kind::kThreadStart) return "[new thread]";
  if (frame.function.empty()) return Where(frame);
  const std::string place = frame.line != 0 ? fmt::format("{}:{}", BaseName(frame.file), frame.line)
                                            : std::string(BaseName(frame.module));
  const bool python = frame.kind == Frame::Kind::kPython;
  return fmt::format("{} ({})", python ? frame.function : ShortName(frame.function), place);
}

}  // namespace

void RenderFoldedStacks(const HeldStacks& held, StackSource& stacks, bool native,
                        std::ostream& out) {
  std::map<std::string, uint64_t> weights;
  for (const HeldStack& stack : held.stacks) {
    std::vector<Frame> frames = stacks.FramesOf(stack.stack);
    if (!native && std::ranges::count(frames, Frame::Kind::kPython, &Frame::kind) > 0)
      std::erase_if(frames, [](const Frame& frame) { return frame.kind == Frame::Kind::kNative; });
    std::string line = stack.process.empty() ? "" : Field(stack.process) + ";";
    for (const Frame& frame : std::views::reverse(frames)) line += Field(NameOf(frame)) + ";";
    // In brackets it cannot end with a number, which would be read as a second weight.
    weights[line + "[" + Field(stack.what) + "]"] += stack.weight;
  }
  for (const auto& [line, weight] : weights) out << line << ' ' << weight << '\n';
}

}  // namespace gputrace
