// What the monitor saw when it looked at a process's Python objects.
//
//   Look                        at step 400
//    |- Keeper                  `history`, a list of 400 dicts
//    '- LineHeld                train.py:13 holds 259 MiB of the heap, through libc10.so
//        '- Share               `history` keeps 256 MiB of that, acquired from 2 s to 28 s
#pragma once

#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "tools/ledger/keeper.h"
#include "tools/ledger/resource.h"
#include "tools/ledger/time.h"
#include "trace_format/records/looks.h"

namespace gputrace {

// In the order in which they are stored.
inline constexpr std::array kContents = {
    &inspect::Contents::gpu_tensors,    &inspect::Contents::cpu_tensors,
    &inspect::Contents::pinned_tensors, &inspect::Contents::shared_tensors,
    &inspect::Contents::arrays,         &inspect::Contents::objects,
    &inspect::Contents::mapped,         &inspect::Contents::fds,
    &inspect::Contents::threads,        &inspect::Contents::processes};

// The items of one resource whose keepers are sought together.
struct LineKey {
  auto operator<=>(const LineKey&) const = default;

  ResourceId resource;
  std::string file;  // Empty for Python's arenas, which hold the objects of every line.
  uint32_t line = 0;
  std::string library;  // Of heap blocks: the one that allocated them.
};

struct LineHeld {
  struct Share {
    size_t keeper = 0;  // An index into the look's.
    uint64_t weight = 0;
    Time oldest = 0;  // When they were acquired, but for a few at each end.
    Time newest = 0;
  };

  LineKey key;
  uint64_t weight = 0;  // Bytes, or a count, as the resource has it.
  std::vector<Share> shares;
};

struct Look {
  // As records that are stamped `now`.
  void Write(uint64_t pid, Time now, const std::function<void(const format::Look&)>& begin,
             const std::function<void(const format::Keeper&)>& keeper,
             const std::function<void(const format::LineHeld&)>& line) const;

  Time time = 0;
  format::Occasion occasion = format::Occasion::kGrowth;
  std::vector<std::string> gaps;
  std::vector<inspect::Holdings> keepers;  // `contents` is known only of the largest.
  std::vector<LineHeld> lines;
};

// The latest few of one process, oldest first.
struct Looks {
  void Add(const format::Look& record, Time now);
  void Add(const format::Keeper& record, Time now);
  void Add(const format::LineHeld& record, Time now);

  std::vector<Look> all;
  Time written = -1;  // All records of a look have this time, which shows when its first was lost.
};

}  // namespace gputrace
