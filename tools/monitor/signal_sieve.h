// Decides which of the signals that reach `gputrace run` the job has not had.
//
// The job and a witness share our process group. A signal that the witness gets too went to the
// group, or to every process in turn, so the job has it. One that it does not get was ours alone.
//
//   kill(run)              report ......... nothing for kSignalSpread: pass it on
//   killpg                 report, sighting, in either order: drop it
//   kill(run), killpg      report, then sighting and report: drop both, as `timeout` means one
//   kill(witness)          sighting ....... no report for kSignalSpread: forget it
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "tools/ledger/time.h"

namespace gputrace {

// How far apart a scheduler may signal the processes of one job, and so how late a signal is that
// has to be passed on. While its sender is running or waits for a core, the longer time holds.
inline constexpr uint64_t kSignalSpread = 100 * kMillisecond;
inline constexpr uint64_t kLongestSignalSpread = kSecond;

struct Signal {
  int number = 0;
  int code = 0;  // As in siginfo_t.
  int sender = 0;
  uint32_t user = 0;
  uint64_t value = 0;
  uint64_t time = 0;  // When it was taken from the kernel.
};

class SignalSieve {
 public:
  explicit SignalSieve(std::function<bool(int pid)> is_busy) : is_busy_(std::move(is_busy)) {}

  // `gputrace run` got it.
  void Report(const Signal& signal);
  // The witness got it, at a time when the job would have too.
  void Sight(const Signal& signal);

  // All that reached `gputrace run` before `time` has been reported. It may be stopped or starved
  // for any time, so no sighting is forgotten by the clock alone.
  void ReportedUntil(uint64_t time);
  // Whether a sighting waits for ReportedUntil(now), having not yet asked for it.
  bool AsksForReports(uint64_t now);

  // The next signal to pass on, if one is due.
  std::optional<Signal> TakeDue(uint64_t now);

  // When one of the last two may next have something to say.
  uint64_t NextEvent() const;

 private:
  struct Waiting {
    Signal signal;
    uint64_t until = 0;
    bool matched = false;
    uint64_t asked = 0;
  };

  bool HasWaited(Waiting& waiting, uint64_t now) const;
  void ForgetSpent();

  std::function<bool(int pid)> is_busy_;
  std::deque<Waiting> reports_;
  std::deque<Waiting> sightings_;
  uint64_t reported_until_ = 0;
};

}  // namespace gputrace
