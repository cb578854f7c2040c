// What a look inside a process is asked, and what it answers. An answer has names, types, lengths
// and sizes, and never a value.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace::inspect {

// Something that the ledger knows a process to hold.
struct Claim {
  enum class Kind : uint8_t {
    kMemory,  // `key` is an address: of a tensor's block, a malloc block or a mapping.
    kFd,
    kThread,   // `key` is a tid or a pthread_t.
    kProcess,  // `key` is a child's pid, as its parent knows it.
  };

  Kind kind = Kind::kMemory;
  uint64_t key = 0;
  uint64_t size = 0;  // Of memory.
  // What it stands for: for a sampled block, more than its size. A range with many objects in it,
  // such as an arena of Python's allocator, shares this among them by their sizes.
  uint64_t weight = 1;
};

enum class How : uint8_t {
  kDirect,
  kGraph,      // Through the tensors that an autograd graph saved.
  kView,       // Through a smaller view of a tensor, an array or a buffer.
  kTraceback,  // Through the frames of an exception.
  kGarbage,    // In a cycle that awaits the collector.
  kNative,     // No Python object accounts for it. Nothing else in the Keeper is set.
};

// As JSON has it.
constexpr std::string_view NameOf(How how) {
  constexpr std::array kNames = {"direct", "graph", "view", "traceback", "garbage", "native"};
  return kNames[static_cast<size_t>(how)];
}

struct SourceLine {
  std::string file;  // As its code objects name it.
  uint32_t line = 0;
  std::string function;  // Qualified where Python knows how: GradientLog.on_step, <module>.

  bool operator==(const SourceLine&) const = default;
};

// For `class GradientLog: history = []` in train.py, to which a method appends dicts of tensors:
//
//     path     GradientLog.history        owner         __main__.GradientLog
//     type     list                       element_type  dict
//     length   400                        site          train.py:7
//
// Types have their module, unless that is builtins: collections.deque, torch.Tensor.
struct Keeper {
  // As its author would write it. One that starts in a library starts with the module's name.
  // Garbage has the type of the cycle's most telling member.
  std::string path;
  std::string type;
  std::string element_type;        // Of the elements that keep the group, if most agree.
  std::optional<uint64_t> length;  // Of a collection or a cache; for garbage, the count of cycles.
  std::optional<uint64_t> bound;   // A deque's maxlen; a cache's or a queue's maxsize.
  How how = How::kDirect;

  // The class, function or module of which the path's last name is an attribute, a local or a
  // global, with its module.
  std::string owner;
  // The type of each object from the root to the keeper, and then those of their base classes.
  std::vector<std::string> types_on_path;
  // The types between the keeper and what it keeps: PIL.PngImagePlugin.PngImageFile, _io.FileIO.
  std::vector<std::string> types_kept;
  bool users = false;  // The path starts in the user's code.

  // If the path starts at a local of a running function: that function, and its first line.
  std::optional<SourceLine> frame;
  // The line that adds to it, where only one can.
  std::optional<SourceLine> site;

  bool has_grad_fn = false;  // Most of the tensors that it holds itself are part of a graph.
  // Of garbage, the edges around the cycle: {"Rollout.on_done", "method.__self__"}.
  std::vector<std::string> cycle;
  // The same in every look at one process, for as long as the path is.
  uint64_t identity = 0;
};

// A keeper's part of a group of claims.
struct Kept {
  Keeper keeper;
  uint64_t weight = 0;
  std::vector<uint32_t> claims;  // Indices in the group, rising. A shared range is in several.
};

// All that a keeper holds, for when there is no ledger. A tensor counts with its whole storage,
// once.
struct Contents {
  uint64_t gpu_tensors = 0;  // This and the next five are bytes.
  uint64_t cpu_tensors = 0;
  uint64_t pinned_tensors = 0;
  uint64_t shared_tensors = 0;
  uint64_t arrays = 0;
  uint64_t objects = 0;
  uint64_t mapped = 0;  // Bytes of files that it maps, which take no memory until they are read.
  uint64_t fds = 0;
  uint64_t threads = 0;
  uint64_t processes = 0;

  uint64_t bytes() const {
    return gpu_tensors + cpu_tensors + pinned_tensors + shared_tensors + arrays + objects;
  }
};

struct Holdings {
  Keeper keeper;
  Contents contents;
};

// A cell of a notebook.
struct Cell {
  uint32_t number = 0;             // As in "In [2]".
  std::vector<std::string> lines;  // Without their ends.
};

}  // namespace gputrace::inspect
