#include "tools/monitor/budget_watch.h"

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tools/fold/fold.h"
#include "tools/host/proc.h"
#include "tools/read/checkpoint.h"
#include "tools/read/setting.h"

namespace gputrace {
namespace {

using format::Folding;

// As shares of the budget. A fold starts when a quarter is not folded, which leaves the job at
// least another to write in meanwhile. The newest sixteenth stays as it is, for `dump`.
constexpr uint64_t kUnfoldedShare = 4;
constexpr uint64_t kRecentShare = 16;
// After a fold that freed less than this, the next waits until as much more has been written.
constexpr uint64_t kWorthwhileShare = 32;
// Listing a folder, and opening a trace, take longer with each file.
constexpr size_t kMostFiles = 2000;
constexpr int kMostDeaths = 3;

enum Outcome : uint8_t { kFreed, kFreedLittle, kTooMuchHeld, kCannotFree };

Outcome FoldNow(const std::filesystem::path& run, const std::string& place, uint64_t until,
                format::SizeBudget& budget) {
  const uint64_t limit = budget.limit.load();
  const uint64_t kept_before = DiskUseOf(run, place).bytes;
  const uint64_t counted_before = budget.used.load();
  const auto has_ended = [](const TraceFile& file) { return IsRunning(file.header) == false; };
  const auto result = Fold(run, place, {until, has_ended, limit});
  if (absl::IsResourceExhausted(result.status())) return kTooMuchHeld;
  if (!result.ok() || !result->punched) return kCannotFree;
  const uint64_t unfolded = kept_before + budget.used.load() - counted_before;
  return DiskUseOf(run, place).bytes + limit / kWorthwhileShare < unfolded ? kFreed : kFreedLittle;
}

}  // namespace

BudgetWatch::BudgetWatch(std::filesystem::path run, const format::FileHeader& monitor,
                         format::ControlPage& control)
    : run_(std::move(run)), place_(PlaceOf(monitor)), control_(control), budget_(control.size) {
  budget_.Configure(Setting(format::kMaxSizeVariable));  // The library tells of a bad one.
  Activate();
}

void BudgetWatch::Activate() {
  active_ = true;
  budget_.folding.store(Folding::kActive);
  Measure(false);
}

// What writers take while this looks is counted twice until the next time.
void BudgetWatch::Measure(bool freed_little) {
  const uint64_t counted = budget_.used.load();
  const DiskUse use = DiskUseOf(run_, place_);
  budget_.used.fetch_add(use.bytes - counted);
  limit_ = budget_.limit.load();
  files_left_ = use.files;
  budget_.ring_at.store(std::max(use.checkpoint_bytes + limit_ / kUnfoldedShare,
                                 freed_little ? use.bytes + limit_ / kWorthwhileShare : 0));
}

void BudgetWatch::StartFold() {
  const uint64_t until = until_ != 0 ? std::exchange(until_, 0) : MonotonicNow();
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return;
  outcome_ = File(ends[0]);
  const File telling(ends[1]);
  const pid_t monitor = getpid();
  sigset_t all;
  sigset_t given;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &given);
  folder_ = fork();
  if (folder_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Outcome outcome = kCannotFree;
    try {
      if (getppid() == monitor) outcome = FoldNow(run_, place_, until, budget_);
    } catch (const std::exception&) {
      outcome = kCannotFree;  // Out of memory. It must not unwind into the monitor's own code.
    }
    if (write(telling.fd(), &outcome, sizeof outcome) < 0) _exit(1);
    control_.doorbell.fetch_add(1);
    syscall(SYS_futex, &control_.doorbell, FUTEX_WAKE, 1);
    _exit(0);
  }
  pthread_sigmask(SIG_SETMASK, &given, nullptr);
  folder_ = std::max(folder_, 0);
}

// One that died is tried again at once, since the job may be waiting.
void BudgetWatch::AwaitFold() {
  Outcome outcome = kFreedLittle;
  const ssize_t told = read(outcome_.fd(), &outcome, sizeof outcome);
  if (told < 0) return;
  waitpid(std::exchange(folder_, 0), nullptr, 0);
  deaths_in_a_row_ = told == 0 ? deaths_in_a_row_ + 1 : 0;
  Measure(told == 0 ? deaths_in_a_row_ > kMostDeaths : outcome != kFreed);
  budget_.folding.store(outcome == kTooMuchHeld  ? Folding::kTooMuchHeld
                        : outcome == kCannotFree ? Folding::kCannotFree
                                                 : Folding::kActive);
}

void BudgetWatch::Step(size_t files) {
  if (folder_ != 0) AwaitFold();
  if (folder_ != 0) return;
  if (!active_ || limit_ != budget_.limit.load()) Activate();
  if (limit_ == format::kNoMaxSize) return;
  const uint64_t used = budget_.used.load();
  const uint64_t ring_at = budget_.ring_at.load();
  if (used >= ring_at || files >= files_left_ + kMostFiles) {
    StartFold();
  } else if (until_ == 0 && used + limit_ / kRecentShare >= ring_at) {
    until_ = MonotonicNow();
  }
}

void BudgetWatch::Stop() {
  if (folder_ != 0) AwaitFold();  // If it is gone, its pid may be another's.
  if (folder_ != 0) {
    kill(folder_, SIGKILL);
    waitpid(std::exchange(folder_, 0), nullptr, 0);
  }
  if (std::exchange(active_, false)) budget_.folding.store(Folding::kAbsent);
}

}  // namespace gputrace
