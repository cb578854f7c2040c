#include "tools/ledger/spelled_stack.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "tools/ledger/numbers.h"

namespace gputrace {
namespace {

constexpr size_t kMostSpelledFrames = 1024;

std::vector<FrameLink> OutermostFirst(const FrameTree& links, uint32_t innermost) {
  std::vector<FrameLink> frames;
  for (uint32_t id = innermost; id != 0; id = links[id].caller) frames.push_back(links[id]);
  std::ranges::reverse(frames);
  return frames;
}

// Calls `visit` with each frame's two names and its number.
void ForEachSpelled(std::string_view frames, const std::vector<std::string>& names, auto visit) {
  for (size_t count = 0; !frames.empty() && count < kMostSpelledFrames; ++count) {
    const std::array parts = {TakeNumber(frames), TakeNumber(frames), TakeNumber(frames)};
    if (std::max(parts[0], parts[1]) >= names.size()) return;
    visit(names[parts[0]], names[parts[1]], parts[2]);
  }
}

}  // namespace

SpelledStack SpelledStack::Of(const StackTable& table, StackId stack) {
  SpelledStack spelled;
  std::map<std::string, size_t> indices;
  const auto add = [&](std::string& frames, std::array<std::string, 2> both, uint64_t number) {
    for (std::string& name : both) {
      std::erase(name, '\0');
      const auto [entry, added] = indices.try_emplace(name, indices.size());
      if (added) spelled.names += name + '\0';
      AppendNumber(frames, entry->second);
    }
    AppendNumber(frames, number);
  };
  for (const FrameLink& link : OutermostFirst(table.python_frames, table.stacks[stack].python)) {
    const PythonFunction& function = table.functions[link.code];
    add(spelled.python, {function.file, function.name}, 2 * link.at + link.entry);
  }
  for (const FrameLink& link : OutermostFirst(table.native_frames, table.stacks[stack].native)) {
    const Library& library = table.libraries[link.code];
    add(spelled.native, {library.path, absl::BytesToHexString(library.build_id)},
        2 * link.at + library.interpreter);
  }
  return spelled;
}

StackId SpelledStack::AddTo(StackTable& table, std::span<const uint32_t> known,
                            const std::string& directory) const {
  const std::vector<std::string> all = absl::StrSplit(names, '\0');
  StackParts parts;
  ForEachSpelled(python, all, [&](const std::string& file, const std::string& name, uint64_t at) {
    parts.python = table.python_frames.Add(
        {parts.python, table.functions.Add({PathOfSource(file, directory), name}),
         static_cast<uint32_t>(at / 2), at % 2 != 0});
  });
  ForEachSpelled(native, all, [&](const std::string& path, const std::string& hex, uint64_t at) {
    const std::string build_id = absl::HexStringToBytes(hex);
    const auto same = std::ranges::find(known, build_id,
                                        [&](uint32_t id) { return table.libraries[id].build_id; });
    const uint32_t library =
        same != known.end() && !build_id.empty() ? *same : table.libraries.Add({path, build_id});
    if (library != 0) table.libraries[library].interpreter |= at % 2 != 0;
    parts.native = table.native_frames.Add({parts.native, library, at / 2});
  });
  return table.stacks.Add(parts);
}

}  // namespace gputrace
