// Every distinct stack of a run, stored once however many processes share it.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace gputrace {

using StackId = uint32_t;  // 0 is the unknown stack.

// Gives equal values equal ids. Id 0 is the default value.
template <typename Value>
class Interned {
 public:
  Interned() { Add({}); }

  uint32_t Add(const Value& value) {
    const auto [entry, added] = ids_.try_emplace(value.Tie(), values_.size());
    if (added) values_.push_back(value);
    return entry->second;
  }
  size_t size() const { return values_.size(); }
  const Value& operator[](uint32_t id) const { return values_[id]; }
  Value& operator[](uint32_t id) { return values_[id]; }

 private:
  absl::flat_hash_map<decltype(Value().Tie()), uint32_t> ids_;
  std::vector<Value> values_;
};

struct Library {
  struct Export {
    uint64_t size = 0;
    std::string name;
  };

  std::string path;
  std::string build_id;
  std::string link_target;
  bool interpreter = false;
  std::map<uint64_t, Export> exports;  // By address. Those that the trace itself names.
  auto Tie() const { return std::tuple(path, build_id); }
};

struct PythonFunction {
  std::string file;
  std::string name;
  auto Tie() const { return std::tuple(file, name); }
};

// Before 3.9 a script is known by the path that was typed.
inline std::string PathOfSource(const std::string& file, const std::string& directory) {
  if (file.starts_with('/') || file.starts_with('<') || directory.empty()) return file;
  return directory + "/" + file.substr(file.starts_with("./") ? 2 : 0);
}

// A frame, and through `caller` all those outside it.
struct FrameLink {
  uint32_t caller = 0;
  uint32_t code = 0;  // A library, or a Python function.
  uint64_t at = 0;    // An address in its file, or a line.
  bool entry = false;
  auto Tie() const { return std::tuple(caller, code, at, entry); }
};

// As Interned. Most frames call only one place, which is then found beside them with no hashing.
class FrameTree {
 public:
  uint32_t Add(const FrameLink& link) {
    if (link.Tie() == FrameLink().Tie()) return 0;
    const uint32_t first = link.caller < nodes_.size() ? nodes_[link.caller].first_callee : kNone;
    const auto id = static_cast<uint32_t>(nodes_.size());
    if (first == 0) {
      nodes_[link.caller].first_callee = id;
    } else if (first != kNone && nodes_[first].link.Tie() == link.Tie()) {
      return first;
    } else if (const auto [entry, added] = others_.try_emplace(link.Tie(), id); !added) {
      return entry->second;
    }
    nodes_.push_back({link});
    return id;
  }
  size_t size() const { return nodes_.size(); }
  const FrameLink& operator[](uint32_t id) const { return nodes_[id].link; }
  FrameLink& operator[](uint32_t id) { return nodes_[id].link; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Node {
    FrameLink link;
    uint32_t first_callee = 0;
  };

  std::vector<Node> nodes_ = std::vector<Node>(1);
  absl::flat_hash_map<decltype(FrameLink().Tie()), uint32_t> others_;
};

struct StackParts {
  uint32_t python = 0;
  uint32_t native = 0;
  StackId thread_start = 0;
  bool inferred = false;  // `thread_start` is the backward() that this thread was working for.
  auto Tie() const { return std::tuple(python, native, thread_start, inferred); }
};

// What tells whether a source file is still the one that ran.
struct SourceEvidence {
  // The stamp and sum of each version that a process loaded, as in format::Code.
  using Loads = std::set<std::pair<uint64_t, uint64_t>>;

  // A notebook's cell has no file, so the trace has the lines that its stacks name.
  struct Cell {
    uint32_t number = 0;
    std::map<uint32_t, std::string> lines;
  };

  std::map<std::string, Loads> files;
  std::map<std::string, Cell> cells;  // By the file that their code names.
  // The wall time, in nanoseconds, before which no code was loaded.
  int64_t loaded_after = INT64_MAX;

  void NoteStart(uint64_t wall_time) {
    if (wall_time < static_cast<uint64_t>(loaded_after))
      loaded_after = static_cast<int64_t>(wall_time);
  }
};

struct StackTable {
  // Stacks with the same path are the same work. The interpreter reaches one Python line by
  // several native routes, so those count only where there are no Python frames.
  uint64_t PathOf(StackId stack) const {
    const StackParts& parts = stacks[stack];
    if (parts.inferred) return uint64_t{stacks[parts.thread_start].python} << 32 | parts.native;
    return parts.python != 0 ? uint64_t{parts.python} << 32 : parts.native;
  }

  Interned<Library> libraries;
  Interned<PythonFunction> functions;
  FrameTree python_frames;
  FrameTree native_frames;
  Interned<StackParts> stacks;
  SourceEvidence sources;
};

}  // namespace gputrace
