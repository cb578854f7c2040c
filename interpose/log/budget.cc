#include "interpose/log/budget.h"

#include <algorithm>

#include "interpose/run/environment.h"
#include "interpose/run/monitor_link.h"
#include "interpose/run/run_folder.h"
#include "interpose/run/trouble.h"
#include "interpose/signals/mapped_access.h"
#include "interpose/system/own_fds.h"
#include "trace_format/control.h"
#include "trace_format/room.h"

namespace gputrace::interpose {
namespace {

using format::Folding;
using format::Stop;

// A monitor wakes five times a second.
constexpr uint64_t kLongestSilence = 2 * kSecond;
// Stopping costs the rest of the run's trace, so a burst is worth this much waiting. After that the
// waits take at most a twentieth of the time. That is for all processes of the place together.
constexpr uint64_t kPatience = 3 * kSecond;
constexpr uint64_t kTimePerWait = 20;
constexpr uint64_t kNap = kMillisecond;
constexpr uint64_t kStepsPerBudget = 256;

constinit format::SizeBudget own_budget = {};  // For a process that has no control page.
constinit format::Neighbours<SystemCalls> neighbours;
constinit format::FileName own_place;
uint64_t own_max_size;  // For when the control page is truncated, and turns to zeros.

format::SizeBudget& Budget() { return Control() != nullptr ? Control()->size : own_budget; }

Folding StateOfFolding() {
  const format::ControlPage* control = Control();
  const bool awake = control != nullptr && control->heartbeat.load() + kLongestSilence > Now();
  return awake ? control->size.folding.load() : Folding::kAbsent;
}

bool MayWait(uint64_t patience) {
  return StateOfFolding() == Folding::kActive &&
         Budget().paid_off_at.load() < Now() + patience * kTimePerWait;
}

// Does the monitor's part when there is none.
void LookAtDisk(bool may_open) {
  if (StateOfFolding() != Folding::kAbsent) return;
  format::SizeBudget& budget = Budget();
  uint64_t unset = 0;
  budget.max_size.compare_exchange_strong(unset, own_max_size);
  const format::Disk disk = format::DiskOf<SystemCalls>(LogFolder().data());
  if (budget.used.load() >= budget.measure_at.load()) {
    auto survey = [&] {
      const MappedAccess access;
      neighbours.Survey(budget, disk, LogFolder(), own_place.view());
    };
    may_open ? survey() : void(WithOwnFds(survey));
  }
  budget.limit.store(budget.LimitFor(budget.FitTo(disk)));
}

// For a process that is starting. Returns whether the page has turned to zeros since it looked.
bool RestoreIfWiped() {
  if (Budget().max_size.load() != 0) return false;
  if (own_max_size == 0) own_max_size = format::kDefaultMaxSize;
  Budget().max_size.store(own_max_size);
  LookAtDisk(true);
  return true;
}

bool Take(uint64_t bytes) {
  format::SizeBudget& budget = Budget();
  const uint64_t limit = budget.limit.load();
  // Even if the monitor has fallen silent: a fold that was killed leaves its unfinished checkpoint.
  const Folding folding = budget.folding.load();
  const uint64_t before = budget.used.load();
  if (!budget.Take(bytes,
                   limit - (folding == Folding::kActive ? format::LargestCheckpoint(limit) : 0)))
    return false;
  const uint64_t ring_at = budget.ring_at.load();
  if (before < ring_at && budget.used.load() >= ring_at) RingMonitor();
  return true;
}

bool TakeFile() {
  format::SizeBudget& budget = Budget();
  for (uint64_t before = budget.files.load(); before < budget.file_limit.load();) {
    if (budget.files.compare_exchange_weak(before, before + 1)) return true;
  }
  return false;
}

Stop WhyNoBytes() {
  if (Budget().limit.load() < Budget().max_size.load()) return Stop::kLittleSpace;
  const Folding folding = StateOfFolding();
  return folding == Folding::kActive        ? Stop::kOutranFolding
         : folding == Folding::kTooMuchHeld ? Stop::kTooMuchHeld
         : folding == Folding::kCannotFree  ? Stop::kCannotFree
                                            : Stop::kNotFolded;
}

Stop GiveUp(Stop why) {
  Complain({Budget().files.load() == 0 ? "not tracing: " : "recording stopped: ",
            format::WhyOverBudget(why)});
  return why;
}

}  // namespace

Stop AwaitRoomToStart(const format::FileHeader& header) {
  format::AppendPlace(own_place.Clear(), header);
  const std::string_view setting = Setting(format::kMaxSizeVariable);
  const bool first = Budget().max_size.load() == 0;
  if (!Budget().Configure(
          setting, first ? format::DiskOf<SystemCalls>(LogFolder().data()) : format::Disk())) {
    Complain({format::kMaxSizeVariable, "=", setting.substr(0, 64),
              " is ignored: give a size of at least 1M, such as 512M or 4G, or \"off\""});
  }
  own_max_size = Budget().max_size.load();
  LookAtDisk(true);
  // A monitor that is running has not seen this process's setting yet.
  if (Budget().limit.load() > own_max_size) Budget().limit.store(own_max_size);
  for (; !Take(PageSize()); WaitForRoom()) {
    if (!RestoreIfWiped() && !RoomMayCome()) return GiveUp(WhyNoBytes());
  }
  // No fold helps while the files are those of living processes, who need the rest of the patience.
  for (; !TakeFile(); WaitForRoom()) {
    if (RestoreIfWiped() || MayWait(kPatience / 2)) continue;
    ReturnToBudget(PageSize());
    return GiveUp(Stop::kFewInodes);
  }
  return Stop::kNone;
}

uint64_t LargestStep() { return PageOf(Budget().limit.load() / kStepsPerBudget); }

bool TakeFromBudget(uint64_t bytes) {
  LookAtDisk(false);
  return Take(bytes);
}

void ReturnToBudget(uint64_t bytes) {
  std::atomic<uint64_t>& used = Budget().used;
  uint64_t before = used.load();
  while (!used.compare_exchange_weak(before, before - std::min(before, bytes))) {
  }
}

bool RoomMayCome() { return MayWait(kPatience); }

// Threads and processes that wait at the same time are charged once.
void WaitForRoom() {
  const uint64_t start = Now();
  const timespec nap = {.tv_nsec = kNap};
  Sys(SYS_nanosleep, &nap, nullptr);
  const uint64_t end = Now();
  const MappedAccess access;
  format::SizeBudget& budget = Budget();
  uint64_t until = budget.waited_until.load();
  while (until < end && !budget.waited_until.compare_exchange_weak(until, end)) {
  }
  const uint64_t from = std::max(start, until);
  uint64_t paid = budget.paid_off_at.load();
  while (from < end && !budget.paid_off_at.compare_exchange_weak(
                           paid, std::max(paid, start) + (end - from) * kTimePerWait)) {
  }
}

Stop GiveUpOnBudget() { return GiveUp(WhyNoBytes()); }

bool FirstToBeTurnedAway() { return Budget().turned_away.exchange(1) == 0; }

}  // namespace gputrace::interpose
