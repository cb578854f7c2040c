// What the ledger knows of a GPU. Cards are known by UUID, since each process numbers them its own
// way.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/ledger/holding.h"

namespace gputrace {

using CardId = uint32_t;  // An index into Ledger::cards.

inline constexpr std::string_view kManagedMemory = "managed-memory";
inline constexpr What kCacheSegment = "PyTorch cache segment";

// What one process of the job had on a card.
struct CardUser {
  ProcessId process = 0;
  bool has_context = false;
  uint64_t traced = 0;  // All of the below that takes room on the card.

  // PyTorch's cache. Of `idle`, empty_cache() could release `releasable`, and `captured` belongs to
  // CUDA graphs. The rest shares a segment with a live tensor.
  uint64_t live = 0;
  uint64_t idle = 0;
  uint64_t releasable = 0;
  uint64_t captured = 0;
  uint64_t largest_free = 0;
  std::vector<Holding> tensors;        // Apart for the setup, earlier steps and this one.
  std::vector<Holding> idle_segments;  // By where they were first needed.
  std::vector<Holding> pinning;        // Tensors, with the idle bytes around them as their bytes.

  std::vector<Holding> blocks;  // Outside the cache.
  uint64_t pool_idle = 0;       // In the driver's own pools.
  uint64_t managed = 0;         // It moves to the host when pressed, so it is no part of `traced`.

  StepState progress;
  // Idle segments that were made although one like them stood idle, which another stream had.
  Amount stranded;
  // At a failure: what the cache would have mapped for the same requests with expandable segments,
  // before and after it gave back its free pages.
  uint64_t expanded = 0;
  uint64_t expanded_in_use = 0;
};

// NVML's view, less what was traced at that moment. That rest changes far less than the whole.
struct CardReading {
  Time time = 0;
  uint64_t rest = 0;
  uint64_t contexts = 0;  // Of the job.
  bool pids_are_ours = false;
  std::map<ProcessId, uint64_t> rest_of;   // If they are.
  std::map<uint64_t, uint64_t> strangers;  // Likewise: the pids and bytes of all others.
};

struct CardScene {
  CardId card = 0;
  Time time = 0;
  std::vector<CardUser> users;
  std::optional<uint64_t> free_bytes;  // From the failing thread itself.
  std::optional<CardReading> reading;
};

struct Card {
  std::string host;
  std::string uuid;  // Raw; empty if no driver could be asked.
  std::string name;
  uint64_t capacity = 0;
  uint64_t compute_mode = 0;
  uint64_t ecc = 0;
  uint64_t ecc_errors = 0;
  std::optional<uint64_t> used_before;  // The job's first context.
  std::optional<Time> last_reading;
  std::shared_ptr<CardScene> peak;
};

// One process's dealings with a card, over its life.
struct CardUse {
  CardId card = 0;
  uint64_t ordinal = 0;
  std::optional<StackId> context;  // Where its first was made, or refused.
  bool imported = false;
  uint64_t peak_bytes = 0;
};

}  // namespace gputrace
