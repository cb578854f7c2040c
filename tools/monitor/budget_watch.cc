#include "tools/monitor/budget_watch.h"

#include "tools/fold/fold.h"
#include "tools/fold/older_runs.h"
#include "tools/ledger/time.h"
#include "tools/read/checkpoint.h"
#include "tools/read/setting.h"
#include "tools/system/proc.h"
#include "tools/system/system_calls.h"
#include "trace_format/room.h"

namespace gputrace {
namespace {

using format::Folding;

// As shares of the budget. A fold starts when a quarter is not folded, which leaves the job at
// least another to write in meanwhile. The newest sixteenth stays as it is, for `dump`.
constexpr uint64_t kUnfoldedShare = 4;
constexpr uint64_t kRecentShare = 16;
// After a fold that freed less than this, the next waits until as much more has been written.
constexpr uint64_t kWorthwhileShare = 32;
// However tight the disk: no fold frees the segment that a process is writing.
constexpr uint64_t kLeastUnfolded = 128 << 10;
// Listing a folder, and opening a trace, take longer with each file.
constexpr uint64_t kMostEndedFiles = 2000;
constexpr int kMostDeaths = 3;
// A trace with this share of the disk's room looks at the disk more often.
constexpr uint64_t kTightShare = 128;
constexpr uint64_t kBetweenSurveys = 30 * kSecond;
// Older runs are folded for this long at a time, since the job's own may be waiting. The job's end
// waits twice as long for that, or short jobs would never get it done.
constexpr uint64_t kTimeForOlderRuns = kSecond;

bool HasEndedHere(const TraceFile& file) { return IsRunning(file.header) == false; }

// A container's last run was in another pid namespace, and what ran there holds no lock by now.
bool HasEndedAnywhere(const TraceFile& file) {
  if (const auto running = IsRunning(file.header)) return !*running;
  static const uint64_t kBoot = OwnHeader(format::Writer::kMonitor).boot;
  const File control(file.path.parent_path() /
                     (PlaceOf(file.header) + std::string(format::kControlSuffix)));
  struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
  return file.header.boot == kBoot && fcntl(control.fd(), F_OFD_GETLK, &lock) == 0 &&
         lock.l_type == F_UNLCK;
}

}  // namespace

BudgetWatch::BudgetWatch(const std::filesystem::path& run, Spool& spool,
                         const format::FileHeader& monitor, format::ControlPage& control)
    : run_(run), spool_(spool), place_(PlaceOf(monitor)), control_(control), budget_(control.size) {
  Activate();
}

void BudgetWatch::Activate() {
  const format::Disk disk = format::DiskOf<SystemCalls>(run_.c_str());
  if (!std::exchange(configured_, true) || budget_.max_size.load() == 0)
    budget_.Configure(Setting(format::kMaxSizeVariable), disk);  // The library tells of a bad one.
  active_ = true;
  Measure(false);
  if (budget_.measure_at.load() == 0)
    format::Neighbours<SystemCalls>().Survey(budget_, disk, run_.native(), place_);
  FitToDisk();
  budget_.folding.store(Folding::kActive);
}

// What writers take while this looks is counted twice until the next time.
void BudgetWatch::Measure(bool freed_little) {
  const format::Room counted = {budget_.used.load(), budget_.files.load()};
  const DiskUse use = DiskUseOf(run_, place_);
  budget_.used.fetch_add(use.bytes - counted.bytes);
  budget_.files.fetch_add(use.process_files - counted.files);
  checkpoint_bytes_ = use.checkpoint_bytes;
  left_by_fold_.first = use.process_files;
  no_fold_below_ = freed_little ? use.bytes + budget_.limit.load() / kWorthwhileShare : 0;
}

void BudgetWatch::FitToDisk() {
  const format::Disk disk = format::DiskOf<SystemCalls>(run_.c_str());
  const uint64_t used = budget_.used.load();
  aim_ = budget_.FitTo(disk);
  room_ = budget_.RoomOn(disk).bytes;
  tight_ = used > room_ / kTightShare;
  if (const auto copy = spool_.ShareForCopy({used, budget_.files.load()})) {
    aim_ = std::min(aim_, copy->bytes);
    budget_.file_limit.store(std::min(budget_.file_limit.load(), copy->files));
  }
  uint64_t limit = budget_.LimitFor(aim_);
  const uint64_t unfolded = std::max(aim_, std::min(limit, kLeastUnfolded * kUnfoldedShare));
  // When the disk gets tight, the job need not wait for the fold of all that it wrote before.
  if (budget_.folding.load() == Folding::kActive) {
    const uint64_t needed = (used + limit / 2) / (kUnfoldedShare - 1) * kUnfoldedShare;
    limit = std::max(limit, std::min(budget_.limit.load(), needed));
  }
  budget_.limit.store(limit);
  budget_.ring_at.store(std::max(checkpoint_bytes_ + unfolded / kUnfoldedShare, no_fold_below_));
}

// A fold removes the files of processes that have ended, and of programs that ran another.
bool BudgetWatch::HasManyEnded(size_t running) const {
  const uint64_t files = budget_.files.load();
  const uint64_t limit = budget_.file_limit.load();
  if (left_by_fold_ == std::pair(files, running) || files <= running) return false;
  return files >= left_by_fold_.first + kMostEndedFiles ||
         2 * (files - running) >= limit - std::min<uint64_t>(limit, running);
}

BudgetWatch::Outcome BudgetWatch::FoldNow(uint64_t until) const {
  const uint64_t limit = budget_.limit.load();
  const uint64_t kept_before = DiskUseOf(run_, place_).bytes;
  const uint64_t counted_before = budget_.used.load();
  const auto result =
      Fold(run_, place_, {.until = until, .has_ended = HasEndedHere, .budget = limit, .aim = aim_});
  if (absl::IsResourceExhausted(result.status())) return Outcome::kTooMuchHeld;
  if (absl::IsAborted(result.status())) return Outcome::kFreed;
  if (!result.ok() || !result->punched) return Outcome::kCannotFree;
  const uint64_t unfolded = kept_before + budget_.used.load() - counted_before;
  return DiskUseOf(run_, place_).bytes + limit / kWorthwhileShare < unfolded
             ? Outcome::kFreed
             : Outcome::kFreedLittle;
}

// Older runs give up their detail once they halve this one's share of the disk.
BudgetWatch::Outcome BudgetWatch::Survey() const {
  const auto crowded = [&] {
    const format::Disk disk = format::DiskOf<SystemCalls>(run_.c_str());
    format::Neighbours<SystemCalls>().Survey(budget_, disk, run_.native(), place_);
    const format::Room room = budget_.RoomOn(disk);
    const uint64_t others = budget_.others_bytes.load();
    return budget_.others_files.load() > room.files / format::kDiskShare ||
           (others > room.bytes / format::kDiskShare &&
            format::ShareOf(room.bytes, others) < budget_.max_size.load());
  };
  const uint64_t deadline = MonotonicNow() + kTimeForOlderRuns;
  if (crowded() && !spool_.exists()) {
    FoldOlderRuns(run_, HasEndedAnywhere, [&] { return MonotonicNow() < deadline && crowded(); });
    crowded();
  }
  return Outcome::kSurveyed;
}

void BudgetWatch::StartFold(uint64_t until, size_t running) {
  until_ = 0;
  aim_at_fold_ = aim_;
  left_by_fold_.second = running;
  StartChild([&] { return FoldNow(until != 0 ? until : MonotonicNow()); });
}

void BudgetWatch::StartChild(const std::function<Outcome()>& work) {
  const auto as_answer = [](Outcome outcome) { return std::string(BytesOf(outcome)); };
  child_start_ = MonotonicNow();
  child_.Start(control_, [&] { return as_answer(work()); }, as_answer(Outcome::kCannotFree));
}

// A fold that died is tried again at once, since the job may be waiting.
void BudgetWatch::AwaitChild(int milliseconds) {
  const auto answer = child_.Poll(milliseconds);
  if (!answer) return;
  const bool died = answer->empty();
  const Outcome outcome = died ? Outcome::kFreedLittle : static_cast<Outcome>(answer->front());
  if (std::exchange(surveying_, false)) return;
  deaths_in_a_row_ = died ? deaths_in_a_row_ + 1 : 0;
  Measure(died ? deaths_in_a_row_ > kMostDeaths : outcome != Outcome::kFreed);
  budget_.folding.store(outcome == Outcome::kTooMuchHeld  ? Folding::kTooMuchHeld
                        : outcome == Outcome::kCannotFree ? Folding::kCannotFree
                                                          : Folding::kActive);
}

void BudgetWatch::Step(size_t running) {
  AwaitChild(0);
  if (child_.running()) return;
  // A control page that was truncated is all zeros.
  active_&& budget_.folding.load() != Folding::kAbsent ? FitToDisk() : Activate();
  const uint64_t now = MonotonicNow();
  const uint64_t used = budget_.used.load();
  const uint64_t ring_at = budget_.ring_at.load();
  const bool capped = budget_.max_size.load() != format::kNoMaxSize;
  const bool few_inodes = budget_.file_limit.load() < 2 * kMostEndedFiles;
  if (now >= next_survey_ && (used >= room_ / format::kLeastDiskShare || few_inodes)) {
    next_survey_ = now + kBetweenSurveys;
    StartChild([&] { return Survey(); });
    surveying_ = child_.running();
  } else if ((used > aim_ && aim_ < aim_at_fold_ / 2) ||
             ((capped || few_inodes) && HasManyEnded(running))) {
    StartFold(0, running);
  } else if (used >= ring_at) {
    StartFold(used > aim_ ? 0 : until_, running);
  } else if (until_ == 0 && used + aim_ / kRecentShare >= ring_at) {
    until_ = now;
  }
}

void BudgetWatch::Stop() {
  for (const uint64_t deadline = MonotonicNow() + 2 * kTimeForOlderRuns;
       surveying_ && MonotonicNow() < deadline;) {
    AwaitChild(10);
  }
  AwaitChild(0);
  child_.Stop();
  surveying_ = false;
  if (std::exchange(active_, false)) budget_.folding.store(Folding::kAbsent);
}

}  // namespace gputrace
