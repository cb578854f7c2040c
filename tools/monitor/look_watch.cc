#include "tools/monitor/look_watch.h"

#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>

#include "tools/ledger/time.h"
#include "tools/monitor/coded_records.h"
#include "tools/monitor/looker.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

using format::LookRequest;

// Rest for each unit of work. A short job gets its few looks, and a long one gives 0.5% of a core.
constexpr uint64_t kFirstRestPerLook = 3;
constexpr uint64_t kMoreRestPerSecond = 6;
constexpr uint64_t kMostRestPerLook = 200;
// A job that keeps failing and recovering waits this long in all, and then for 0.2% of its time. So
// does one that runs script after script.
constexpr uint64_t kFreeWaiting = 8 * kSecond;
constexpr uint64_t kRestPerWait = 500;
// For so long after a check found it importing, a process is taken to be so still.
constexpr uint64_t kLongestImport = 2 * kSecond;
// Ranks tend to fail and to end together, and for the same reason.
constexpr size_t kMostTasks = 4;
// Looks must never be what brings the OOM killer: all of them together take half of the room.
constexpr uint64_t kLeastMemoryForLook = 16 << 20;
constexpr uint64_t kRoomShare = 2 * kMostTasks;

void Release(std::atomic<uint32_t>* request, uint32_t value) {
  if (request != nullptr && request->compare_exchange_strong(value, 0))
    syscall(SYS_futex, request, FUTEX_WAKE, INT32_MAX);
}

// A walk reserves about as much as it uses, and the replay comes on top.
void LimitOwnMemory(uint64_t share) {
  File("/proc/self/oom_score_adj", O_WRONLY).Write(0, "1000");
  const rlim_t most = SampleOf(getpid()).value_or(format::Sample()).address_space + 3 * share;
  const rlimit limit = {most, most};
  setrlimit(RLIMIT_AS, &limit);
}

}  // namespace

void LookWatch::Follow(const format::FileHeader& process) {
  const auto pid = static_cast<pid_t>(process.pid);
  const auto known = subjects_.find(pid);
  if (known != subjects_.end() && known->second.header.start_time >= process.start_time) return;
  End(pid);
  subjects_.insert_or_assign(pid,
                             Subject{process, LookPace(process.start_time, process.fork_pid != 0)});
}

void LookWatch::Forget(pid_t pid) {
  End(pid);
  subjects_.erase(pid);
  // One that was killed as it asked.
  for (std::atomic<uint32_t>& request : control_.looks) {
    if (const uint32_t value = request.load(); static_cast<pid_t>(value & LookRequest::kPid) == pid)
      Release(&request, value);
  }
}

void LookWatch::End(pid_t pid) {
  tasks_.remove_if([&](Task& task) {
    if (task.pid != pid) return false;
    if (Collect(task)) return true;
    Release(task.request, task.taken);
    Charge(task, MonotonicNow() - task.began);
    return true;
  });
}

void LookWatch::Stop() {
  while (!tasks_.empty()) End(tasks_.front().pid);
}

void LookWatch::Observe(pid_t pid, const Gauges& gauges) {
  if (const auto subject = subjects_.find(pid); subject != subjects_.end())
    subject->second.pace.Add(gauges);
}

std::vector<pid_t> LookWatch::Asking() const {
  std::vector<pid_t> pids;
  for (const std::atomic<uint32_t>& request : control_.looks) {
    if (const uint32_t value = request.load(); value != 0 && (value & LookRequest::kTaken) == 0)
      pids.push_back(static_cast<pid_t>(value & LookRequest::kPid));
  }
  return pids;
}

bool LookWatch::Deserves(const Subject& subject, uint32_t request) const {
  const auto affords = [](uint64_t paid_until) {
    return paid_until < MonotonicNow() + kFreeWaiting * kRestPerWait;
  };
  if (subject.hopeless) return false;
  if ((request & LookRequest::kAtExit) == 0) return affords(refusals_paid_until_);
  if (subject.suspect) return true;
  const bool importing =
      subject.importing && MonotonicNow() < subject.pace.checked_at() + kLongestImport;
  return affords(exits_paid_until_) &&
         ((request & LookRequest::kRefused) != 0 || subject.pace.HasGained(importing));
}

void LookWatch::Serve(std::atomic<uint32_t>& request, uint64_t room) {
  uint32_t value = request.load();
  if (value == 0 || (value & LookRequest::kTaken) != 0) return;
  const auto pid = static_cast<pid_t>(value & LookRequest::kPid);
  const auto subject = subjects_.find(pid);
  const bool another_thread_waits = std::ranges::any_of(tasks_, [&](const Task& task) {
    return task.pid == pid && task.request != nullptr && task.request != &request &&
           task.request->load() == task.taken;
  });
  if (subject == subjects_.end() || another_thread_waits || !Deserves(subject->second, value))
    return Release(&request, value);
  End(pid);
  if (tasks_.size() >= kMostTasks || room / kRoomShare < kLeastMemoryForLook)
    return Release(&request, value);
  if (!request.compare_exchange_strong(value, value | LookRequest::kTaken)) return;
  syscall(SYS_futex, &request, FUTEX_WAKE, INT32_MAX);
  Begin(subject->second, &request, value | LookRequest::kTaken, room);
}

void LookWatch::Begin(Subject& subject, std::atomic<uint32_t>* request, uint32_t taken,
                      uint64_t room) {
  Task& task = tasks_.emplace_back();
  task.pid = static_cast<pid_t>(subject.header.pid);
  task.request = request;
  task.taken = taken;
  task.began = MonotonicNow();
  subject.pace.NoteChecked(task.began);
  writer_.Flush();
  const LookOrder order = {
      .run = run_,
      .process = subject.header,
      .monitor = monitor_,
      .occasion = request == nullptr                         ? format::Occasion::kGrowth
                  : (task.taken & LookRequest::kAtExit) != 0 ? format::Occasion::kExit
                                                             : format::Occasion::kRefusal,
      .memory = room / kRoomShare,
      .deadline = task.began + LookRequest::kLongestWait,
      .still_waits = [&] { return request != nullptr && request->load() == task.taken; }};
  task.child.Start(control_, [&] {
    LimitOwnMemory(order.memory);
    LookResult result = CarryOut(order);
    result.news.cost = CpuTime();
    return std::string(BytesOf(result.news)) + result.records.bytes();
  });
}

bool LookWatch::Collect(Task& task) {
  const auto answer = task.child.running() ? task.child.Poll() : "";
  if (!answer) return false;
  const uint64_t now = MonotonicNow();
  LookResult::News news = {.cost = now - task.began};
  std::string_view records = *answer;
  records.remove_prefix(records.copy(reinterpret_cast<char*>(&news), sizeof news));
  CodedRecords::Copy(records, now, writer_);
  Release(task.request, task.taken);

  Subject& subject = subjects_.at(task.pid);
  subject.hopeless = news.hopeless;
  subject.importing = news.importing;
  subject.suspect = news.suspect;
  alarm_ |= news.threatened;
  Charge(task, news.cost);
  return true;
}

void LookWatch::Charge(const Task& task, uint64_t cost) {
  const uint64_t now = MonotonicNow();
  spent_ += cost;
  const uint64_t rest = kFirstRestPerLook + spent_ * kMoreRestPerSecond / kSecond;
  next_check_ = std::max(next_check_, now) + cost * std::min(rest, kMostRestPerLook);
  if (task.request == nullptr) return;
  uint64_t& paid_until =
      (task.taken & LookRequest::kAtExit) != 0 ? exits_paid_until_ : refusals_paid_until_;
  paid_until = std::max(paid_until, now) +
               std::min(now - task.began, LookRequest::kLongestWait) * kRestPerWait;
}

void LookWatch::Step(uint64_t room) {
  tasks_.remove_if([&](Task& task) { return Collect(task); });
  const bool roomy = room / kRoomShare >= kLeastMemoryForLook;
  if (room < kLeastMemoryForLook * kMostTasks) Stop();
  for (std::atomic<uint32_t>& request : control_.looks) Serve(request, room);
  const uint64_t now = MonotonicNow();
  if (!tasks_.empty() || now < next_check_ || !roomy) return;
  Subject* neediest = nullptr;
  for (auto& [pid, subject] : subjects_) {
    if (subject.hopeless || !subject.pace.IsDue(now)) continue;
    if (neediest == nullptr || subject.pace.checked_at() < neediest->pace.checked_at())
      neediest = &subject;
  }
  if (neediest != nullptr) Begin(*neediest, nullptr, 0, room);
}

}  // namespace gputrace
