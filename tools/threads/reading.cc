#include "tools/threads/reading.h"

#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "spdlog/fmt/fmt.h"
#include "tools/system/held_thread.h"
#include "tools/system/proc.h"
#include "tools/threads/kernel_wait.h"
#include "tools/threads/python_locks.h"
#include "tools/threads/unwinder.h"

namespace gputrace::inspect {
namespace {

using format::Wait;
using namespace std::chrono_literals;

constexpr uint64_t kReadingCache = 4 << 20;
constexpr size_t kMostThreadsRead = 4096;
// Over so long a thread shows whether it is at work. The kernel counts its time in ticks of 10 ms.
constexpr auto kWindow = 30ms;
constexpr int kWindowsToCatchComputing = 6;
constexpr int kTriesToCatchWaiting = 3;
constexpr int kSamplesOfSpinning = 4;
constexpr uint64_t kLongestStopping = 200 * kMillisecond;
// A thread that has moved within this long is not taken for still.
constexpr uint64_t kLeastStillness = kSecond;

struct Sample {
  Registers registers;
  StackCopy stack;
};

// Its tracer is a thread of its own, whose end lets go of one that has not stopped yet. Signals
// wait meanwhile, so that Ctrl-Z does not suspend us with a thread in hand.
std::optional<Sample> Hold(pid_t tid, Memory& memory, const std::function<void()>& meanwhile) {
  sigset_t all;
  sigset_t given;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &given);
  std::optional<Sample> sample;
  std::thread([&] {
    HeldThread held(tid);
    if (held.Stop(MonotonicNow() + kLongestStopping) != HeldThread::Outcome::kDone) return;
    sample = {.stack = StackCopy::Of(memory, held.stack_pointer())};
    std::ranges::copy(held.registers(), sample->registers.begin());
    meanwhile();
  }).join();
  pthread_sigmask(SIG_SETMASK, &given, nullptr);
  return sample;
}

// From where up two copies are the same.
Address SameFrom(const StackCopy& a, const StackCopy& b) {
  const Address end = std::min(a.start + a.bytes.size(), b.start + b.bytes.size());
  Address at = end - end % kWord;
  while (at - kWord >= std::max(a.start, b.start) && a.Word(at - kWord) == b.Word(at - kWord))
    at -= kWord;
  return at;
}

class ThreadReader {
 public:
  ThreadReader(Remote& remote, const Pulse* pulse, Channels& channels, StackTable& table)
      : remote_(remote), pulse_(pulse), channels_(channels), table_(table), unwinder_(remote) {}

  void Read(Stall& stall) {
    List();
    python_ = remote_.PythonThreads();
    for (Task& task : tasks_) Read(task);
    AddPythonHolders();
    stall.gap = !remote_.gap().empty() ? remote_.gap() : gap_;
    // The main thread stays by itself.
    const auto like = [](const ThreadStack& t) {
      return std::tie(t.stack, t.wait, t.busy, t.holder, t.peers, t.object);
    };
    for (Task& task : tasks_) {
      const auto same = std::find_if(stall.threads.begin() + (stall.threads.empty() ? 0 : 1),
                                     stall.threads.end(), [&](const ThreadStack& known) {
                                       return like(known) == like(task.result) &&
                                              (known.still == 0) == (task.result.still == 0);
                                     });
      if (same != stall.threads.end()) {
        same->ids.push_back(task.tid);
      } else {
        stall.threads.push_back(std::move(task.result));
      }
    }
  }

 private:
  struct Task {
    pid_t tid = 0;
    TaskState state;
    TaskWork work;
    ThreadStack result;
  };

  void List() {
    std::vector<pid_t> tids = ThreadsOf(remote_.pid());
    std::ranges::sort(tids, {}, [&](pid_t tid) { return std::pair(tid != remote_.pid(), tid); });
    tids.resize(std::min(tids.size(), kMostThreadsRead));
    for (const pid_t tid : tids) {
      const auto state = TaskState::Of(remote_.pid(), tid);
      if (!state) continue;
      tasks_.push_back({tid, *state, TaskWork::Of(remote_.pid(), tid)});
      ids_[state->own_tid] = tid;
    }
    if (std::ranges::any_of(tasks_, [](const Task& task) { return task.state.state == 'R'; }))
      std::this_thread::sleep_for(kWindow);
  }

  void ReadPython(const Task& task, StackParts& parts) {
    remote_.memory().Forget();
    const auto thread = python_.find(task.state.own_tid);
    if (thread == python_.end()) return;
    ReadFrames(*remote_.python(), thread->second, kDeepestPythonStack);
    parts.python = remote_.AddFrames(thread->second, table_);
  }

  void Read(Task& task) {
    ThreadStack& result = task.result = {{static_cast<uint32_t>(task.tid)}, task.state.name};
    const Pulse::Beat* beat = pulse_ != nullptr ? pulse_->BeatOf(task.tid) : nullptr;
    const uint64_t still = beat != nullptr ? MonotonicNow() - beat->moved_at : 0;
    result.still = still >= kLeastStillness ? static_cast<Time>(still) : 0;
    StackParts parts;
    if (!ReadWaiting(task, parts)) {
      ReadPython(task, parts);
      ReadRunning(task, beat != nullptr && beat->loops, parts);
    }
    const TaskWork work = TaskWork::Of(remote_.pid(), task.tid);
    result.busy |= work.ticks > task.work.ticks + 1 || work.bytes > task.work.bytes + kPage;
    result.stack = table_.stacks.Add(parts);
  }

  // False unless it waited all the while that it was read.
  bool ReadWaiting(Task& task, StackParts& parts) {
    for (int tries = 0; tries < kTriesToCatchWaiting; ++tries) {
      const auto before = TaskState::Of(remote_.pid(), task.tid);
      const auto call = BlockedCall::Of(remote_.pid(), task.tid);
      if (!before || !call) continue;
      ThreadStack result = task.result;
      const StackCopy stack = StackCopy::Of(remote_.memory(), call->stack_pointer);
      ReadPython(task, parts);
      DescribeWait(*call, remote_, ids_, channels_, result);
      // A loop that polls is back in the same call at once.
      if (BlockedCall::Of(remote_.pid(), task.tid) != call) continue;
      if (before->stopped()) result.wait = Wait::kStopped;
      if (before->state == 'D' && result.wait == Wait::kUnknown) result.wait = Wait::kFile;
      if (call->number == SYS_futex && result.wait == Wait::kLock && parts.python != 0)
        futexes_[task.state.own_tid] = call->arguments[0];
      Registers registers;
      registers[kStackPointer] = call->stack_pointer;
      registers[kInstructionPointer] = call->address;
      parts.native = unwinder_.AddFrames(unwinder_.Unwind(registers, stack), table_);
      task.result = std::move(result);
      return true;
    }
    return false;
  }

  // Since `task` was read. Our own stops count as waits too.
  bool OnlyComputes(const Task& task, uint64_t stops) const {
    const auto now = TaskState::Of(remote_.pid(), task.tid);
    return now && now->state == 'R' && task.state.state == 'R' &&
           now->waits <= task.state.waits + stops &&
           TaskWork::Of(remote_.pid(), task.tid).bytes == task.work.bytes;
  }

  // A stop cuts a long system call short, such as a large read of /dev/urandom, and nothing but its
  // time in the kernel shows that a thread is inside one. `last` becomes what it has done by now.
  bool StaysOutOfKernel(const Task& task, TaskWork& last) const {
    for (int window = 0; window < kWindowsToCatchComputing; ++window) {
      if (window != 0) std::this_thread::sleep_for(kWindow);
      const TaskWork now = TaskWork::Of(remote_.pid(), task.tid);
      const TaskWork before = std::exchange(last, now);
      if (now.ticks > before.ticks && now.kernel_ticks == before.kernel_ticks) return true;
    }
    return false;
  }

  void ReadRunning(Task& task, bool loops, StackParts& parts) {
    ThreadStack& result = task.result;
    result.wait = loops && result.still != 0 ? Wait::kSpinning : Wait::kRunning;
    result.busy = task.state.state == 'R';
    if (result.wait == Wait::kSpinning || (pulse_ != nullptr && result.still == 0)) return;
    std::vector<Sample> samples;
    TaskWork last = task.work;
    while (samples.size() < (pulse_ != nullptr ? kSamplesOfSpinning : 1)) {
      if (!samples.empty()) std::this_thread::sleep_for(kWindow);
      const auto computes = [&] { return OnlyComputes(task, samples.size()); };
      if (!computes() || !StaysOutOfKernel(task, last) || !computes()) break;
      auto sample = Hold(task.tid, remote_.memory(), [&] { ReadPython(task, parts); });
      if (!sample) {
        gap_ = "ptrace was refused, so threads that were running have no native frames";
        break;
      }
      samples.push_back(*std::move(sample));
    }
    if (samples.empty()) return;
    std::vector<Unwinder::Frame> frames = unwinder_.Unwind(samples[0].registers, samples[0].stack);
    if (pulse_ != nullptr) KeepSteady(task, samples, frames);
    parts.native = unwinder_.AddFrames(frames, table_);
  }

  // A loop at work keeps its counters in registers or on the stack, and one that spins has none.
  void KeepSteady(Task& task, const std::vector<Sample>& samples,
                  std::vector<Unwinder::Frame>& frames) const {
    const bool ran = TaskWork::Of(remote_.pid(), task.tid).ticks > task.work.ticks + 1;
    if (samples.size() < kSamplesOfSpinning || !ran) return frames.clear();
    const Sample& first = samples[0];
    Address steady = 0;
    bool same_registers = true;
    for (const Sample& other : std::span(samples).subspan(1)) {
      steady = std::max(steady, SameFrom(first.stack, other.stack));
      same_registers &=
          std::equal(first.registers.begin(), first.registers.end() - 1, other.registers.begin());
    }
    if (same_registers && steady <= first.stack.start) task.result.wait = Wait::kSpinning;
    std::erase_if(frames, [&](const Unwinder::Frame& frame) { return frame.lowest < steady; });
  }

  void AddPythonHolders() {
    if (futexes_.empty()) return;
    for (const auto& [waiter, holder] : FindLockHolders(remote_, python_, futexes_)) {
      ThreadStack& result = std::ranges::find(tasks_, ids_.at(waiter), &Task::tid)->result;
      if (!ids_.contains(holder.thread)) continue;
      result.holder = ids_.at(holder.thread);
      if (holder.joined) result.wait = Wait::kThread;
    }
  }

  Remote& remote_;
  const Pulse* pulse_;
  Channels& channels_;
  StackTable& table_;
  Unwinder unwinder_;
  std::vector<Task> tasks_;
  ThreadIds ids_;
  std::map<pid_t, PythonThread> python_;
  std::map<pid_t, Address> futexes_;
  std::string gap_;
};

}  // namespace

Stall ReadThreadStacks(pid_t pid, const Pulse* pulse, Channels& channels, StackTable& table) {
  Stall stall;
  const auto remote = Remote::Open(pid, kReadingCache);
  if (!remote.ok()) {
    if (!absl::IsNotFound(remote.status())) stall.gap = std::string(remote.status().message());
    return stall;
  }
  ThreadReader(**remote, pulse, channels, table).Read(stall);
  stall.listens = channels.ListensOnTcp(pid);
  return stall;
}

}  // namespace gputrace::inspect
