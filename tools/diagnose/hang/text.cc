// A hang, in words.
#include <algorithm>

#include "tools/diagnose/hang/facts.h"
#include "tools/diagnose/nccl/nccl_wording.h"

namespace gputrace {
namespace {

constexpr size_t kWaitersTold = 6;

struct Wording {
  Awaited awaited;
  const char* one;
  const char* several;
  const char* cure = "";
};

constexpr auto kWordings = std::to_array<Wording>({
    {Awaited::kUnknown, "waits", "wait"},
    {Awaited::kNothing, "is at work", "are at work"},
    {Awaited::kSpin, "spins in a loop in which nothing changes",
     "spin in a loop in which nothing changes",
     "Find out why the loop's condition never changes, and give it a timeout."},
    {Awaited::kContinuation, "is stopped", "are stopped"},
    {Awaited::kTime, "sleeps", "sleep",
     "Find out what that sleep or its loop is waiting for, and give it a limit."},
    {Awaited::kTask, "is idle", "are idle"},
    {Awaited::kClient, "waits for a client or an event", "wait for a client or an event"},
    {Awaited::kInput, "waits for input", "wait for input"},
    {Awaited::kLock, "waits for a lock", "wait for a lock",
     "Release that lock on every path, as `with lock:` does, and take locks in one order."},
    {Awaited::kEvent, "waits for an event or a queue", "wait for an event or a queue",
     "Nothing that is left can end that wait. Make sure that something does, also after an error, "
     "and give it a timeout."},
    {Awaited::kThread, "waits for a thread to end", "wait for a thread to end",
     "Tell the thread to stop before waiting for it, or make it a daemon."},
    {Awaited::kThreadPool, "waits for OpenMP's threads", "wait for OpenMP's threads",
     "Try OMP_NUM_THREADS=1, and check that only one OpenMP library is loaded."},
    {Awaited::kChild, "waits for its child", "wait for their children"},
    {Awaited::kWorker, "waits for a pool's result", "wait for a pool's result",
     "No worker is busy with that task. A task must not wait for another in its own pool. Give any "
     "other wait a timeout."},
    {Awaited::kBatch, "waits for its DataLoader", "wait for their DataLoaders",
     "No worker is busy with that batch. Try num_workers=0, which shows errors at once."},
    {Awaited::kPipe, "waits to read from a pipe or a queue", "wait to read from a pipe or a queue",
     "Nothing that is left will write to it. Send an end mark on every path, and give the read a "
     "timeout."},
    {Awaited::kReader, "cannot write, as nobody reads its pipe or queue",
     "cannot write, as nobody reads their pipes or queues",
     "Read the other end, or send the output to a file."},
    {Awaited::kNetwork, "waits for the network", "wait for the network",
     "Give that request a timeout, and retry it."},
    {Awaited::kFile, "waits for a file", "wait for a file",
     "Check that file's server or disk: `dmesg` on that host tells of one that does not answer."},
    {Awaited::kFileLock, "waits for a file's lock", "wait for a file's lock",
     "Find who holds the lock, as `lslocks` shows, or remove a lock file that a killed job left."},
    {Awaited::kCollective, "waits in a collective", "wait in a collective"},
    {Awaited::kGpu, "waits for the GPU", "wait for the GPU",
     "A kernel has not ended. Rerun with CUDA_LAUNCH_BLOCKING=1 to stop at its launch, and look "
     "for an Xid in `dmesg`."},
});

const Wording& WordingOf(Awaited awaited) {
  return *std::ranges::find(kWordings, awaited, &Wording::awaited);
}

// "rank 1", "ranks 0-7", "worker 4212 of rank 1", "thread 4215 of pid 4211"
std::string NameOfWaiter(const Blame& blame, const Waiter& waiter) {
  const Process& process = blame.process(waiter.process);
  std::string name = !waiter.ranks.empty()  ? Ranks(waiter.ranks)
                     : waiter.processes > 1 ? Count(waiter.processes, "process")
                                            : blame.Pid(waiter.process);
  if (blame.IsWorker(waiter.process) && waiter.awaited != Awaited::kCollective) {
    const std::string workers = waiter.processes > 1 ? Count(waiter.processes, "worker")
                                                     : fmt::format("worker {}", process.pid);
    name = waiter.ranks.empty() ? workers : workers + " of " + name;
  }
  if (waiter.thread == process.pid) return name;
  return waiter.processes > 1 ? "threads of " + name
                              : fmt::format("thread {} of {}", waiter.thread, name);
}

std::string Deed(const Waiter& waiter) {
  return Describe(waiter.awaited, waiter.detail, waiter.processes > 1);
}

// "in all_reduce"
std::string Place(const Waiter& waiter) {
  if (waiter.awaited == Awaited::kBatch) return "in its DataLoader";
  if (waiter.awaited == Awaited::kGpu) return "on the GPU";
  return waiter.detail.empty() ? "in a collective" : "in " + waiter.detail;
}

bool HoldsUpOthers(const Waiter& waiter) {
  return waiter.awaited == Awaited::kCollective || waiter.awaited == Awaited::kGpu ||
         waiter.awaited == Awaited::kBatch;
}

class HangTelling {
 public:
  HangTelling(const Hang& facts, Words& out)
      : facts_(facts), out_(out), waits_(out.finding.waits), length_(Duration(facts.length)) {}

  void Tell() {
    Summarise();
    if (facts_.raised != nullptr) {
      const bool main = facts_.raised->thread == out_.blame.process(waits_[0].process).pid;
      out_.SayAt(out_.blame.SiteOf({waits_[0].process, facts_.raised->stack}),
                 "Before that, {} failed with {} at", main ? "it had" : "one of its threads had",
                 Describe(*facts_.raised));
    }
    for (const Waiter& waiter : std::span(waits_).first(std::min(waits_.size(), kWaitersTold)))
      TellWhereItStands(waiter, out_);
    if (waits_.size() > kWaitersTold)
      out_.Say("`gputrace stacks` shows {}.", Count(waits_.size() - kWaitersTold, "other place"));
    if (facts_.threads_started) {
      out_.SayAt(
          out_.blame.SiteOf({waits_[0].process, out_.blame.process(waits_[0].process).started_by}),
          "It was forked at");
      out_.SayAt(*facts_.threads_started,
                 "Its parent then had threads, which a fork does not copy, from");
    }
    if (facts_.end != Chain::End::kMeeting &&
        std::ranges::count(waits_, Awaited::kCollective, &Waiter::awaited) != 0 &&
        waits_[0].awaited != Awaited::kNetwork) {
      out_.Say("The network is not at fault.");
    }
    out_.Advise(Cure());
  }

 private:
  std::string Name(size_t at) const { return NameOfWaiter(out_.blame, waits_[at]); }
  bool several() const { return waits_[0].processes > 1; }
  const Waiter* HeldUp() const {
    const auto chain = std::span(waits_).first(facts_.chained);
    const auto found = std::find_if(chain.rbegin(), chain.rend(), HoldsUpOthers);
    return found != chain.rend() && &*found != waits_.data() ? &*found : nullptr;
  }

  void Summarise() {
    const Waiter* held_up = HeldUp();
    if (facts_.lost) {
      const Process& lost = out_.blame.process(*facts_.lost);
      return out_.Summarise("{} has waited {} for {}, which {}", Capitalised(Name(0)), length_,
                            out_.blame.IsWorker(*facts_.lost) ? fmt::format("worker {}", lost.pid)
                                                              : out_.blame.Who(*facts_.lost),
                            Describe(lost.ending));
    }
    if (facts_.threads_started) {
      return out_.Summarise(
          "{} was forked from a process with threads, and has waited for them for {}",
          Capitalised(Name(0)), length_);
    }
    if (facts_.end == Chain::End::kCircle) {
      return facts_.circle == 1
                 ? out_.Summarise("Deadlock: {} has waited {} for a lock that it holds itself",
                                  Name(0), length_)
                 : out_.Summarise("Deadlock: {} and {} have waited for each other for {}", Name(0),
                                  facts_.circle == 2 && waits_.size() > 1
                                      ? Name(1)
                                      : Count(facts_.circle - 1, "other"),
                                  length_);
    }
    if (facts_.end == Chain::End::kMeeting) return SummariseMeeting();
    if (facts_.end == Chain::End::kMoves && held_up != nullptr) {
      return out_.Summarise("{} gave up after {} {}, while {} had not come yet",
                            Capitalised(NameOfWaiter(out_.blame, *held_up)), length_,
                            Place(*held_up), Name(0));
    }
    out_.Summarise("{} {} {} for {}", Capitalised(Name(0)), several() ? "have" : "has",
                   waits_[0].awaited == Awaited::kContinuation ? "been stopped" : "not moved",
                   length_);
    if (held_up == nullptr) return;
    out_.Summarise(", and {} {} for {} {}", NameOfWaiter(out_.blame, *held_up),
                   held_up->processes > 1 ? "wait" : "waits", several() ? "them" : "it",
                   Place(*held_up));
  }

  void SummariseMeeting() {
    if (waits_.size() == 1) {
      return out_.Summarise("{} {} waited {} {}", Capitalised(Name(0)),
                            several() ? "have all" : "has", length_, Place(waits_[0]));
    }
    out_.Summarise("The ranks have waited {} in different calls: {} {}, and {} {}", length_,
                   Name(0), Place(waits_[0]), Name(waits_.size() - 1), Place(waits_.back()));
  }

  std::string CureOfCircle() const {
    const auto circle = std::span(waits_).first(std::min(facts_.circle, waits_.size()));
    const auto has = [&](Awaited awaited) {
      return std::ranges::count(circle, awaited, &Waiter::awaited) != 0;
    };
    if (has(Awaited::kReader)) {
      const bool queue =
          out_.blame.process(waits_[0].process).python_version != 0 && has(Awaited::kThread);
      return queue
                 ? "Get everything from the queue before you join: a process does not end until "
                   "what it has put has been read."
                 : "Read the pipe before you wait, as communicate() does: a writer stops when its "
                   "pipe is full.";
    }
    if (facts_.circle == 1) return "Do not take the lock again, or make it an RLock.";
    if (has(Awaited::kLock) && !has(Awaited::kThread) && !has(Awaited::kChild))
      return "Take those locks in the same order everywhere.";
    return has(Awaited::kLock) || has(Awaited::kFileLock)
               ? "Release the lock before you wait for the one that needs it."
               : "Have one of them go first: each waits for the other to send.";
  }

  std::string Cure() const {
    if (facts_.lost) {
      return out_.blame.IsWorker(*facts_.lost)
                 ? "Find out why the worker died. ProcessPoolExecutor raises an error for that, "
                   "where "
                   "Pool and Queue wait for ever."
                 : "Have every rank make the same collectives before it ends.";
    }
    if (facts_.threads_started) {
      return "Start workers with spawn or forkserver, as by "
             "multiprocessing.set_start_method(\"spawn\") "
             "or a DataLoader's multiprocessing_context, or fork before those threads start.";
    }
    if (facts_.raised != nullptr) return "Fix that error: the wait follows from it.";
    if (facts_.end == Chain::End::kCircle) return CureOfCircle();
    if (facts_.end == Chain::End::kMoves)
      return "Raise the timeout above the time that this work takes, or share the work out.";
    if (facts_.end != Chain::End::kMeeting) return CureOfWait(out_.blame, waits_[0]);
    if (waits_.size() > 1) {
      return "Have every rank make the same collectives in the same order: look for a `continue`, "
             "a "
             "`break` or a branch that only some ranks take.";
    }
    return "Every rank has come to the same line, so look at the network and the GPUs: `dmesg` on "
           "each host, and NCCL_DEBUG=INFO. TORCH_DISTRIBUTED_DEBUG=DETAIL checks that the calls "
           "agree.";
  }

  const Hang& facts_;
  Words& out_;
  const std::vector<Waiter>& waits_;
  std::string length_;
};

}  // namespace

std::string Describe(Awaited awaited, const std::string& detail, bool several) {
  std::string text = several ? WordingOf(awaited).several : WordingOf(awaited).one;
  if (detail.empty() || awaited == Awaited::kThreadPool || awaited == Awaited::kTask) return text;
  if (awaited == Awaited::kCollective) return (several ? "wait in " : "waits in ") + detail;
  const bool of_file = awaited == Awaited::kFile || awaited == Awaited::kFileLock;
  return fmt::format("{} ({}{})", text, of_file ? "" : "inside ", detail);
}

std::string CureOfWait(const Blame& blame, const Waiter& waiter) {
  if (waiter.awaited != Awaited::kContinuation) return WordingOf(waiter.awaited).cure;
  return fmt::format(
      "Let it go on with `kill -CONT {}`, or detach its debugger, and find out what stopped it.",
      blame.process(waiter.process).pid);
}

void TellWhereItStands(const Waiter& waiter, Words& out) {
  const std::string text = Capitalised(NameOfWaiter(out.blame, waiter)) + " " + Deed(waiter);
  waiter.site.via == Site::Via::kUnknown ? out.Say("{}.", text)
                                         : out.SayAt(waiter.site, "{} at", text);
}

void Tell(const Hang& facts, Words& out) { HangTelling(facts, out).Tell(); }

}  // namespace gputrace
