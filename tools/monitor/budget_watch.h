// Keeps a place within its size budget, by fitting that to the disk and having it folded in time.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "tools/monitor/child_task.h"
#include "tools/spool/spool.h"
#include "trace_format/control.h"

namespace gputrace {

// Each fold is a ChildTask, as is each survey of the other traces on the disk.
class BudgetWatch {
 public:
  // `run` and `spool` must outlive it.
  BudgetWatch(const std::filesystem::path& run, Spool& spool, const format::FileHeader& monitor,
              format::ControlPage& control);
  BudgetWatch(const BudgetWatch&) = delete;
  BudgetWatch& operator=(const BudgetWatch&) = delete;
  ~BudgetWatch() { Stop(); }

  // Call it when the monitor has flushed its own records. `running` is how many processes are.
  void Step(size_t running);

  // Whether the trace has enough of the disk's last room that the job could soon miss it.
  bool Tight() const { return tight_; }

  // Whether a process has had to wait for the fold that is under way.
  bool JobWaits() const { return child_.running() && budget_.waited_until.load() > child_start_; }

  // Leaves the budget to the next monitor, or to none.
  void Stop();

 private:
  enum class Outcome : uint8_t { kFreed, kFreedLittle, kTooMuchHeld, kCannotFree, kSurveyed };

  void Activate();
  void Measure(bool freed_little);
  void FitToDisk();
  bool HasManyEnded(size_t running) const;
  Outcome FoldNow(uint64_t until) const;
  Outcome Survey() const;
  void StartFold(uint64_t until, size_t running);
  void StartChild(const std::function<Outcome()>& work);
  void AwaitChild(int milliseconds);

  const std::filesystem::path& run_;
  Spool& spool_;
  std::string place_;
  format::ControlPage& control_;
  format::SizeBudget& budget_;
  ChildTask child_;
  uint64_t child_start_ = 0;
  bool surveying_ = false;
  int deaths_in_a_row_ = 0;
  bool configured_ = false;
  bool active_ = false;
  bool tight_ = false;
  uint64_t room_ = 0;
  // The size to keep to. The limit is higher until folds have come down to it.
  uint64_t aim_ = 0;
  uint64_t aim_at_fold_ = UINT64_MAX;
  uint64_t checkpoint_bytes_ = 0;
  uint64_t no_fold_below_ = 0;
  uint64_t until_ = 0;
  uint64_t next_survey_ = 0;
  std::pair<uint64_t, size_t> left_by_fold_;  // Files, and how many processes ran as it began.
};

}  // namespace gputrace
