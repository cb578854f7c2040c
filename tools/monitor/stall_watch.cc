#include "tools/monitor/stall_watch.h"

#include <algorithm>
#include <set>

#include "tools/ledger/numbers.h"
#include "tools/ledger/spelled_stack.h"
#include "tools/monitor/coded_records.h"
#include "tools/system/proc.h"
#include "tools/threads/exception.h"
#include "tools/threads/reading.h"

namespace gputrace {
namespace {

// A stall is read well before the shortest timeout that people set, which is some 8 s.
constexpr uint64_t kBetweenGlances = 400 * kMillisecond;
constexpr uint64_t kLeastStall = 2 * kSecond;
// Most programs that a job runs are over before their first glance.
constexpr uint64_t kLeastAge = 300 * kMillisecond;
// A worker that is leaving with its parent has gone by then.
constexpr uint64_t kOrphanAge = kSecond;
// Glances take at most 1% of a core, which only a host with a hundred busy processes reaches.
constexpr uint64_t kRestPerGlance = 100;
// Readings take this long in all, and then 0.2% of a core.
constexpr uint64_t kFreeReading = 3 * kSecond;
constexpr uint64_t kRestPerReading = 500;
// A process's memory can lie on a file server that has hung.
constexpr uint64_t kLongestReading = 20 * kSecond;
constexpr int kLastWaitMilliseconds = 500;
constexpr uint64_t kExceptionCache = 1 << 20;

std::string Coded(const std::vector<uint32_t>& ids) {
  std::string bytes;
  for (const uint32_t id : ids) AppendNumber(bytes, id);
  return bytes;
}

void AddStall(pid_t process, uint64_t age, const Stall& stall, const StackTable& table,
              CodedRecords& out) {
  const auto pid = static_cast<uint64_t>(process);
  out.Add(format::Stall{pid, age, stall.listens, stall.gap});
  for (const ThreadStack& thread : stall.threads) {
    const SpelledStack stack = SpelledStack::Of(table, thread.stack);
    out.Add(format::Standing{pid,
                             {Coded(thread.ids)},
                             thread.name,
                             thread.wait,
                             thread.timed,
                             static_cast<uint64_t>(thread.still),
                             thread.busy,
                             thread.holder,
                             {Coded(thread.peers)},
                             thread.object,
                             stack.names,
                             {stack.python},
                             {stack.native}});
  }
}

}  // namespace

uint64_t StallWatch::Subject::moved_at(pid_t pid) const {
  const inspect::Pulse::Beat* beat = pulse.BeatOf(pid);
  return beat != nullptr ? beat->moved_at : UINT64_MAX;
}

void StallWatch::Follow(pid_t pid, bool older) {
  subjects_.erase(pid);
  Subject& subject = subjects_.try_emplace(pid, pid).first->second;
  subject.followed_at = MonotonicNow();
  subject.in_trace = older;
}

void StallWatch::Glance() {
  const uint64_t cpu_before = CpuTime();
  const uint64_t now = MonotonicNow();
  for (auto& [pid, subject] : subjects_) {
    if (now < subject.followed_at + kLeastAge) continue;
    const bool first = subject.pulse.BeatOf(pid) == nullptr;
    subject.pulse.Take(now);
    if (first || subject.moved_at(pid) != now) {
      subject.still_at = now;
      continue;
    }
    subject.read_at = 0;
    if (std::exchange(subject.in_trace, false))
      writer_.Write(now, format::Moved{static_cast<uint64_t>(pid), now - subject.still_at});
  }
  NoteOrphans(now);
  next_glance_ = now + std::max(kBetweenGlances, (CpuTime() - cpu_before) * kRestPerGlance);
  if (readings_paid_until_ < now + kFreeReading * kRestPerReading) BeginReading(now);
}

void StallWatch::NoteOrphans(uint64_t now) {
  for (auto& [pid, subject] : subjects_) {
    if (processes_.contains(processes_.at(pid).parent())) {
      subject.had_parent = true;
    } else if (subject.had_parent && subject.orphaned_at == 0) {
      subject.orphaned_at = now;
    }
  }
}

// Again whenever a stall has lasted twice as long, or other threads have come to rest.
std::vector<pid_t> StallWatch::Due(uint64_t now) const {
  std::vector<pid_t> due;
  for (const auto& [pid, subject] : subjects_) {
    const uint64_t since = std::min(subject.moved_at(pid), now);
    const bool stalled = now - since >= kLeastStall &&
                         (subject.read_at == 0 || now - since >= 2 * (subject.read_at - since) ||
                          subject.still_threads != subject.pulse.StillThreads(now, kLeastStall));
    const bool orphaned = subject.orphaned_at != 0 && !subject.read_as_orphan &&
                          now - subject.orphaned_at >= kOrphanAge;
    if (stalled || orphaned) due.push_back(pid);
  }
  return due;
}

// What a stalled process waits for may be at work: a rank beside it, or its own worker.
void StallWatch::BeginReading(uint64_t now) {
  const std::vector<pid_t> due = Due(now);
  if (due.empty()) return;
  std::set<pid_t> parents;
  for (const pid_t pid : due) parents.insert({pid, processes_.at(pid).parent()});
  std::vector<pid_t> job;
  std::map<pid_t, uint64_t> ages;
  for (auto& [pid, subject] : subjects_) {
    job.push_back(pid);
    const uint64_t age = now - std::min(subject.moved_at(pid), now);
    const bool is_due = std::ranges::binary_search(due, pid);
    if (is_due && subject.orphaned_at != 0) subject.read_as_orphan = true;
    if (is_due && age >= kLeastStall) {
      ages[pid] = age;
      subject.in_trace = true;
      subject.read_at = now;
      subject.still_threads = subject.pulse.StillThreads(now, kLeastStall);
    } else if (is_due || (age < kLeastStall && subject.pulse.has_python() &&
                          parents.contains(processes_.at(pid).parent()))) {
      ages[pid] = 0;
    }
  }
  reading_began_ = now;
  reading_.Start(control_, [&] {
    Channels channels(job);
    StackTable table;
    std::map<pid_t, Stall> stalls;
    for (const auto& [pid, age] : ages)
      stalls[pid] = inspect::ReadThreadStacks(pid, &subjects_.at(pid).pulse, channels, table);
    CodedRecords records;
    for (const auto& [pid, age] : ages)
      AddStall(pid, age == 0 ? 0 : age + MonotonicNow() - now, stalls[pid], table, records);
    return std::string(BytesOf(CpuTime())) + records.bytes();
  });
}

void StallWatch::Collect(int milliseconds) {
  const uint64_t now = MonotonicNow();
  const auto answer = reading_.Poll(milliseconds);
  if (!answer && now < reading_began_ + kLongestReading) return;
  reading_.Stop();
  uint64_t cost = now - reading_began_;
  std::string_view records = answer ? std::string_view(*answer) : "";
  records.remove_prefix(records.copy(reinterpret_cast<char*>(&cost), sizeof cost));
  CodedRecords::Copy(records, MonotonicNow(), writer_);
  readings_paid_until_ = std::max(readings_paid_until_, now) + cost * kRestPerReading;
}

// No glance is taken during a reading, so that a `moved` follows the stall that it ends.
void StallWatch::Step() {
  std::erase_if(subjects_, [&](const auto& entry) { return !processes_.contains(entry.first); });
  if (reading_.running()) Collect(0);
  if (!reading_.running() && MonotonicNow() >= next_glance_) Glance();
}

void StallWatch::Finish() {
  if (reading_.running()) Collect(kLastWaitMilliseconds);
  reading_.Stop();
}

void StallWatch::WriteException(pid_t pid, pid_t thread) {
  const auto remote = inspect::Remote::Open(pid, kExceptionCache);
  StackTable table;
  const auto raised = remote.ok() ? inspect::ReadException(**remote, thread, table) : std::nullopt;
  if (!raised) return;
  const SpelledStack stack = SpelledStack::Of(table, raised->stack);
  writer_.Write(MonotonicNow(), format::Exception{static_cast<uint64_t>(pid),
                                                  raised->thread,
                                                  raised->uncaught,
                                                  raised->chained,
                                                  raised->type,
                                                  raised->message,
                                                  stack.names,
                                                  {stack.python}});
  if (raised->uncaught && subjects_.contains(pid)) subjects_.at(pid).raised = true;
}

void StallWatch::ReadTraceback(pid_t thread) {
  const auto pid = static_cast<pid_t>(ProcStatus(thread).Number("Tgid"));
  if (!subjects_.contains(pid) || !subjects_.at(pid).raised) WriteException(pid, thread);
}

void StallWatch::ReadLastException(pid_t pid) {
  const auto subject = subjects_.find(pid);
  if (subject == subjects_.end() || subject->second.raised) return;
  inspect::Remote* remote = subject->second.pulse.remote();
  if (remote != nullptr && inspect::HasLastException(*remote)) WriteException(pid, pid);
}

}  // namespace gputrace
