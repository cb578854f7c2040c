// Every distinct stack of a run, stored once however many processes share it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/ledger/nearby_hash.h"

namespace gputrace {

using StackId = uint32_t;  // 0 is the unknown stack.

// Gives equal values equal ids. Id 0 is the default value.
template <typename Value, typename Hash = absl::Hash<decltype(Value().Tie())>>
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
  absl::flat_hash_map<decltype(Value().Tie()), uint32_t, Hash> ids_;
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

// As Interned. Most frames call only a few places, which are then found from them with no hashing.
class FrameTree {
 public:
  uint32_t Add(const FrameLink& link) {
    if (link.Tie() == FrameLink().Tie()) return 0;
    const auto id = static_cast<uint32_t>(nodes_.size());
    const bool placed = link.caller < id;
    uint32_t* next = placed ? &nodes_[link.caller].first_callee : nullptr;
    for (int listed = 1; next != nullptr && *next != 0; ++listed) {
      Node& callee = nodes_[*next];
      if (callee.link.Tie() == link.Tie()) return *next;
      next = listed < kMostListed ? &callee.next_callee : nullptr;
    }
    if (next != nullptr) {
      *next = id;
    } else if (const auto [entry, added] = others_.try_emplace(link.Tie(), id); !added) {
      return entry->second;
    }
    nodes_.push_back({.link = link, .depth = placed ? DepthOf(link.caller) + 1 : 1});
    return id;
  }
  size_t size() const { return nodes_.size(); }
  uint32_t DepthOf(uint32_t id) const { return nodes_[id].depth; }
  const FrameLink& operator[](uint32_t id) const { return nodes_[id].link; }
  FrameLink& operator[](uint32_t id) { return nodes_[id].link; }

 private:
  static constexpr int kMostListed = 3;

  struct Node {
    [[no_unique_address]] FrameLink link;
    uint32_t depth = 0;
    uint32_t first_callee = 0;
    uint32_t next_callee = 0;  // Of its caller.
  };

  std::vector<Node> nodes_ = std::vector<Node>(1);
  absl::flat_hash_map<decltype(FrameLink().Tie()), uint32_t, NearbyHash> others_;
};

struct StackParts {
  uint32_t python = 0;
  uint32_t native = 0;
  StackId thread_start = 0;
  bool inferred = false;  // `thread_start` is the backward() that this thread was working for.
  // The first part counts up with whichever kind of frames is many.
  auto Tie() const {
    return std::tuple(std::max(python, native), std::min(python, native), python < native,
                      thread_start, inferred);
  }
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
  Interned<StackParts, NearbyHash> stacks;
  SourceEvidence sources;
};

}  // namespace gputrace
