#include "tools/diagnose/job_end.h"

#include <algorithm>
#include <array>
#include <csignal>

#include "tools/diagnose/growth/excuses.h"
#include "tools/diagnose/growth/work.h"
#include "tools/diagnose/hang/chain.h"

namespace gputrace {
namespace {

// A shell or `timeout` ends as soon as its program has.
constexpr Time kPassingOn = kSecond;
// A program learns of a dead worker when it next looks: a DataLoader does every 5 s, and then waits
// as long for each of the others.
constexpr Time kNoticing = 30 * kSecond;
constexpr int kStatusOfSignal = 128;  // Plus the signal, by the shell's convention.
constexpr int kStatusOfTimeout = 124;
// Fewer of anything than this are no growth.
constexpr uint64_t kLeastPile = 4;

bool IsCrash(const Ending& ending) {
  constexpr std::array kCrashes = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
  return ending.how == Ending::How::kSignalled && std::ranges::count(kCrashes, ending.code) != 0;
}

bool IsErrorExit(const Ending& ending) {
  return ending.how == Ending::How::kExited && ending.code != 0;
}

// Processes, each as the last image that its execs led to.
class ProcessTree {
 public:
  explicit ProcessTree(const Ledger& ledger) : ledger_(ledger), born_(ledger.processes.size()) {
    for (ProcessId id = 0; id < born_.size(); ++id) born_[id] = At(id).start;
    for (ProcessId id = 0; id < born_.size(); ++id) {
      if (const auto next = At(id).successor) {
        born_[*next] = born_[id];
      } else if (const auto parent = At(id).parent) {
        children_[ledger.LastImage(*parent)].push_back(id);
      } else {
        roots_.push_back(id);
      }
    }
    std::ranges::stable_sort(roots_, {}, [&](ProcessId id) { return born_[id]; });
  }

  const Process& At(ProcessId id) const { return ledger_.processes[id]; }

  // A launcher may start one for each rank and host. Any other process without a parent that began
  // beside one of them is a helper that was orphaned early.
  std::vector<ProcessId> Leaders() const {
    std::vector<ProcessId> leaders;
    std::map<std::pair<size_t, std::optional<int>>, ProcessId> latest;  // By place and rank.
    for (const ProcessId id : roots_) {
      const auto [known, first] = latest.try_emplace({At(id).memory.place, At(id).rank}, id);
      const Ending& earlier = At(known->second).ending;
      if (first || (!earlier.traced_on() && earlier.time <= born_[id]))
        leaders.push_back(known->second = id);
    }
    return leaders;
  }

  // The process beneath `leader` whose failure is the job's, if there is one.
  std::optional<ProcessId> FirstToFail(ProcessId leader) const {
    std::optional<ProcessId> first = FirstRankToFail(leader);
    while (const auto child = FailedChild(first.value_or(leader))) first = child;
    return first;
  }

  Time FailedAt(ProcessId id) const { return gputrace::FailedAt(At(id)); }

 private:
  const std::vector<ProcessId>& ChildrenOf(ProcessId id) const {
    static const std::vector<ProcessId> kNone;
    const auto found = children_.find(id);
    return found != children_.end() ? found->second : kNone;
  }

  // A rank's own workers carry its number too.
  std::vector<ProcessId> RanksBeneath(ProcessId leader) const {
    std::vector<ProcessId> ranks;
    for (std::vector<ProcessId> due = {leader}; !due.empty();) {
      const ProcessId id = due.back();
      due.pop_back();
      for (const ProcessId child : ChildrenOf(id))
        (At(child).rank && At(child).rank != At(leader).rank ? ranks : due).push_back(child);
    }
    return ranks;
  }

  // A rank that was started again counts as it went the last time. A launcher that ends well may
  // have stopped ranks that it was done with.
  std::optional<ProcessId> FirstRankToFail(ProcessId leader) const {
    std::map<int, ProcessId> latest;
    for (const ProcessId id : RanksBeneath(leader)) {
      ProcessId& known = latest.try_emplace(*At(id).rank, id).first->second;
      if (born_[id] > born_[known]) known = id;
    }
    std::optional<ProcessId> first;
    for (const auto& [rank, id] : latest) {
      const Ending& ending = At(id).ending;
      const bool counts = IsCrash(ending) || IsErrorExit(ending) ||
                          (ending.over() && At(id).FatalException() != nullptr) ||
                          (ending.failed() && At(leader).ending.failed() && IsBefore(id, leader));
      if (counts && (!first || FailedAt(id) < FailedAt(*first))) first = id;
    }
    return first;
  }

  // One signal to a whole group ends its processes in no telling order.
  bool IsBefore(ProcessId child, ProcessId parent) const {
    const Ending& own = At(child).ending;
    const Ending& above = At(parent).ending;
    return own.time <= above.time && (own.how != above.how || own.code != above.code);
  }

  // Jobs kill their helpers, and run commands that may fail, as a matter of course.
  bool Explains(ProcessId child, ProcessId parent) const {
    const Ending& own = At(child).ending;
    const Ending& above = At(parent).ending;
    if (!own.failed() || !above.over() || own.time > above.time) return false;
    const Time before = above.time - own.time;
    const bool wrapper = At(parent).python_version == 0;
    const bool program = IsCrash(own) || (IsErrorExit(own) && At(child).python_version != 0);
    if (!above.failed()) {
      // A script went on past the failure of the program that was most of it.
      return wrapper && program && 2 * (own.time - born_[child]) >= above.time - born_[parent];
    }
    if (!IsErrorExit(above)) return false;
    // A DataLoader's error names the worker that it has lost. A pool's may not.
    if (const Raised* raised = At(parent).FatalException();
        raised != nullptr && before <= kNoticing && own.time <= raised->time &&
        (raised->message.find(std::to_string(At(child).pid)) != std::string::npos ||
         (own.code == SIGKILL && (raised->type.ends_with("BrokenProcessPool") ||
                                  raised->type.ends_with("TerminatedWorkerError") ||
                                  raised->type.ends_with("ProcessExitedException"))))) {
      return true;
    }
    if (program) return before <= (wrapper ? kPassingOn : kNoticing);
    const bool passed_on =
        own.how == Ending::How::kSignalled &&
        (above.code == kStatusOfSignal + own.code || above.code == kStatusOfTimeout);
    return wrapper && passed_on && before <= kPassingOn;
  }

  std::optional<ProcessId> FailedChild(ProcessId parent) const {
    std::optional<ProcessId> first;
    for (const ProcessId child : ChildrenOf(parent)) {
      // Its workers may well fail once a program has begun to shut down.
      if (Explains(child, parent) && FailedAt(child) <= FailedAt(parent) &&
          (!first || FailedAt(child) < FailedAt(*first))) {
        first = child;
      }
    }
    return first;
  }

  const Ledger& ledger_;
  std::vector<Time> born_;
  std::vector<ProcessId> roots_;
  std::map<ProcessId, std::vector<ProcessId>> children_;
};

JobEnd::State StateOf(const Ending& ending) {
  if (ending.failed()) return JobEnd::State::kFailed;
  if (ending.how == Ending::How::kExited) return JobEnd::State::kWell;
  return ending.how == Ending::How::kRunning || ending.how == Ending::How::kDisarmed
             ? JobEnd::State::kUnfinished
             : JobEnd::State::kUnknown;
}

}  // namespace

// Of several leaders, the one that went worst speaks, and of those that failed the first.
JobEnd EndOfJob(const Ledger& ledger) {
  const ProcessTree tree(ledger);
  const auto gravity = [&](const JobEnd& end) {
    constexpr std::array kOrder = {JobEnd::State::kFailed, JobEnd::State::kUnfinished,
                                   JobEnd::State::kUnknown, JobEnd::State::kWell};
    const bool failed = end.state == JobEnd::State::kFailed;
    return std::pair(std::ranges::find(kOrder, end.state) - kOrder.begin(),
                     failed ? tree.FailedAt(end.first.value_or(*end.leader)) : 0);
  };
  JobEnd worst;
  for (const ProcessId leader : tree.Leaders()) {
    const auto first = tree.FirstToFail(leader);
    const JobEnd end = {first ? JobEnd::State::kFailed : StateOf(tree.At(leader).ending), leader,
                        first};
    if (!worst.leader || gravity(end) < gravity(worst)) worst = end;
  }
  const Process* first = worst.leader ? &tree.At(worst.first.value_or(*worst.leader)) : nullptr;
  if (worst.state != JobEnd::State::kFailed || !first->rank) return worst;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& other = tree.At(id);
    const bool top = !other.parent || tree.At(*other.parent).rank != other.rank;
    if (top && other.rank && other.rank != first->rank && other.ending.failed() &&
        other.ending.time >= FailedAt(*first)) {
      worst.later_ranks.insert(*other.rank);
    }
  }
  return worst;
}

Time FailedAt(const Process& process) {
  Time time = std::min(process.work_end(), process.ending.time);
  if (const Raised* raised = process.FatalException()) time = std::min(time, raised->time);
  if (const Crash* crash = process.FatalCrash()) time = std::min(time, crash->time);
  return time;
}

std::optional<LastPlace> LastPlaceOf(const Blame& blame, ProcessId id) {
  const Process& process = blame.process(id);
  const auto at = [&](StackId stack, Time still) {
    return stack != 0 ? std::optional(LastPlace{blame.SiteOf({id, stack}), stack, still})
                      : std::nullopt;
  };
  if (const Raised* raised = process.FatalException()) return at(raised->stack, 0);
  if (const Crash* crash = process.FatalCrash()) return at(crash->stack, 0);
  const std::vector<Stillness> stills = StillnessesOf(process);
  if (process.ending.how != Ending::How::kSignalled || stills.empty()) return std::nullopt;
  const Stall& last = *stills.back().stall;
  return last.ended || last.main() == nullptr ? std::nullopt
                                              : at(last.main()->stack, stills.back().length());
}

bool IsTooShortToJudge(const Blame& blame) {
  const bool brief = IsTooBriefToTell(blame.ledger().end - blame.ledger().stretch.from);
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const auto piling = [&](const Tally& tally) {
      if (tally.inherited || tally.Gained().count < kLeastPile) return false;
      // An allocator's own mappings are the heap's growth.
      return brief ||
             (tally.what != kPrivateMemory && !IsBeneathNotice(blame, tally) &&
              JudgeGrowth(FloorsOf(tally, Order::kByCount), WorkOf(blame, id), 1).lasting());
    };
    for (const auto& [resource, account] : AccountsOf(blame.process(id))) {
      if (std::ranges::any_of(account.tallies, piling)) return true;
    }
  }
  return false;
}

}  // namespace gputrace
