// Whether the job was stalled when it ended, or is so still, and who held it up.
#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/hang/facts.h"
#include "tools/diagnose/host/host_kills.h"
#include "tools/diagnose/job_end.h"
#include "tools/ledger/launch.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

using How = Ending::How;

// A healthy job is cancelled in the middle of some wait too. Unless a wait can be shown never to
// end, it must have lasted this long, and twice as long as any that its line has come out of.
constexpr Time kLeastHang = 5 * kSecond;
// A checkpoint, a kernel and a server's answer take their time, and a consumer waits for its work.
constexpr Time kLeastHangOnOutside = 60 * kSecond;
constexpr Time kTimesLongestEnded = 2;
// From the end of a wait, by a signal or an error, to the end of the program's work.
constexpr Time kWayOut = 3 * kSecond;
// A launcher gives its ranks so long between SIGTERM and SIGKILL.
constexpr Time kLongestEnding = 60 * kSecond;
// `timeout` exits with this, and a shell with more.
constexpr int kLeastStatusOfSignal = 124;

// A process that did not come out of its stall.
struct Victim {
  ProcessId process = 0;
  Stillness still;
  bool gave_up = false;
};

bool WasInterrupted(const Blame& blame, ProcessId id) {
  // A handler of SIGTERM may exit with any status.
  if (WasToldToStop(blame.ledger(), id)) return true;
  for (std::optional<ProcessId> at = id; at; at = blame.process(*at).parent) {
    const Ending& ending = blame.process(blame.ledger().LastImage(*at)).ending;
    if (ending.how == How::kSignalled || ending.how == How::kVanished ||
        (ending.how == How::kExited && ending.code >= kLeastStatusOfSignal)) {
      return true;
    }
  }
  return false;
}

// A DataLoader passes a worker's error on as "Caught ... in DataLoader worker".
bool TellsOfTimeout(const Raised& raised) {
  const std::string text = absl::AsciiStrToLower(raised.type + ": " + raised.message);
  return !raised.message.starts_with("Caught ") &&
         std::ranges::any_of(
             std::array{"timeout", "timed out", "deadline", "queue.empty", "queue.full"},
             [&](const char* part) { return text.find(part) != std::string::npos; });
}

std::optional<Victim> VictimOf(const Blame& blame, Stands& stands, ProcessId id) {
  const Process& process = blame.process(id);
  const std::vector<Stillness> all = StillnessesOf(process);
  const Raised* raised = process.FatalException();
  for (const Stillness& still : all) {
    const ThreadStack* main = still.stall->main();
    if (raised != nullptr && main != nullptr && raised->time > still.since &&
        raised->time < still.until + kWayOut &&
        SameSite(blame.SiteOf({id, raised->stack}), blame.SiteOf({id, main->stack}))) {
      if (raised->type == "KeyboardInterrupt") return Victim{id, still};
      // A rank that gives up breaks its peers' connections. Any other error is an answer.
      if (TellsOfTimeout(*raised) || stands.Of(id, *main).awaited == Awaited::kCollective)
        return Victim{id, still, true};
    }
  }
  // Ranks that are interrupted at different calls may wait for each other on their way out.
  if (all.empty() || (raised != nullptr &&
                      (raised->time > all.back().since || raised->type == "KeyboardInterrupt")))
    return std::nullopt;
  const Stillness& last = all.back();
  const Ending& ending = process.ending;
  if (!ending.over()) return last.stall->ended ? std::nullopt : std::optional(Victim{id, last});
  if (!WasInterrupted(blame, id) ||
      std::min(process.work_end(), ending.time) > last.until + kWayOut)
    return std::nullopt;
  const bool watchdog =
      ending.how == How::kSignalled && (ending.code == SIGABRT || ending.code == SIGALRM);
  return Victim{id, last, watchdog};
}

// The job is these: programs and ranks, and not the workers and helpers that they keep.
bool IsPrincipal(const Blame& blame, ProcessId id) {
  const Process& process = blame.process(id);
  for (auto at = process.parent; at; at = blame.process(*at).parent) {
    const Process& above = blame.process(blame.ledger().LastImage(*at));
    if (above.rank != process.rank) break;
    if (above.python_version != 0) return false;
  }
  return true;
}

std::vector<Victim> VictimsOf(const Blame& blame, Stands& stands) {
  std::vector<Victim> victims;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const auto victim =
        blame.process(id).stalls.latest.empty() ? std::nullopt : VictimOf(blame, stands, id);
    const ThreadStack* main = victim ? victim->still.stall->main() : nullptr;
    if (main == nullptr) continue;
    // A script may stop a helper that waits, and go on.
    const Process& root = blame.process(blame.RootOf(id));
    const bool lasts =
        blame.process(id).ending.traced_on() ||
        (root.ending.over() && victim->still.until > root.ending.time - kLongestEnding);
    if (lasts && (IsPrincipal(blame, id) || stands.Of(id, *main).awaited == Awaited::kCollective))
      victims.push_back(*victim);
  }
  return victims;
}

Time LongestEndedAt(const Blame& blame, const Stop& stop) {
  const Process& process = blame.process(stop.process);
  if (stop.thread != stop.stall->main()) return 0;
  auto ended = process.stalls.outlasted;
  for (const Stall& stall : process.stalls.latest) {
    if (&stall == stop.stall) break;
    if (stall.main() != nullptr && stall.ended)
      ended.emplace_back(stall.main()->stack, *stall.ended - stall.since);
  }
  const Site site = blame.SiteOf({stop.process, stop.thread->stack});
  Time longest = 0;
  for (const auto& [stack, length] : ended) {
    if (SameSite(blame.SiteOf({stop.process, stack}), site)) longest = std::max(longest, length);
  }
  return longest;
}

// Where the parent had started the threads that the child waits for in vain, if that is what it
// does.
std::optional<Site> ThreadsLeftBehind(const Blame& blame, Stands& stands, const Stop& end) {
  const Process& child = blame.process(end.process);
  const Stand& stand = stands.Of(end.process, *end.thread);
  const bool on_threads = stand.awaited == Awaited::kThreadPool ||
                          stand.awaited == Awaited::kLock || stand.awaited == Awaited::kWorker;
  if (!child.forked || !child.parent || !on_threads || end.thread->holder != 0) return std::nullopt;
  const auto runs = [&](StackId stack) {
    return std::ranges::any_of(blame.FramesOf(stack), [&](const Frame& frame) {
      return stand.detail.empty() ? frame.file.ends_with("/threading.py")
                                  : BaseName(frame.module) == stand.detail;
    });
  };
  // It may have started some of its own.
  for (const ThreadStack& other : end.stall->threads) {
    if (&other != end.thread && runs(other.stack) &&
        (stand.awaited == Awaited::kWorker ||
         stands.Of(end.process, other).awaited != Awaited::kTask)) {
      return std::nullopt;
    }
  }
  const auto start = std::ranges::find_if(child.threads_at_fork, runs);
  if (start == child.threads_at_fork.end()) return std::nullopt;
  return blame.SiteOf({*child.parent, *start});
}

// Wrappers that only wait for their program tell nothing.
bool IsWrapper(const Blame& blame, const Chain& chain, size_t at) {
  return at >= std::max<size_t>(chain.circle, 1) &&
         blame.process(chain.stops[at].process).python_version == 0 &&
         chain.stops[at - 1].process != chain.stops[at].process &&
         blame.process(chain.stops[at - 1].process).parent.has_value() &&
         blame.ledger().LastImage(*blame.process(chain.stops[at - 1].process).parent) ==
             chain.stops[at].process;
}

// Like ranks are one.
void AddWaiter(const Blame& blame, Stands& stands, const Stop& stop, std::vector<Waiter>& waits,
               std::set<std::pair<ProcessId, const ThreadStack*>>& known) {
  if (!known.emplace(stop.process, stop.thread).second) return;
  const ThreadStack unread = {{blame.process(stop.process).pid}};
  Waiter waiter = stands.WaiterOf(stop.process, stop.thread != nullptr ? *stop.thread : unread);
  if (stop.still == 0) waiter.awaited = Awaited::kNothing;
  const auto like = std::ranges::find_if(waits, [&](const Waiter& other) {
    return other.process != waiter.process && other.awaited == waiter.awaited &&
           other.detail == waiter.detail && SameSite(other.site, waiter.site) &&
           blame.IsWorker(other.process) == blame.IsWorker(waiter.process);
  });
  if (like == waits.end()) return waits.push_back(std::move(waiter));
  like->ranks.merge(waiter.ranks);
  ++like->processes;
}

// What an ending process or one of its threads had printed, if the wait may follow from that.
const Raised* EarlierError(const Process& process, const Stop& end, Time moment) {
  if (const Raised* own = process.FatalException();
      own != nullptr && own->time < moment - end.still + kWayOut)
    return own;
  const auto& other = process.thread_exception;
  if (!other || other->time < moment - end.still - kLongestEnding || end.stall == nullptr)
    return nullptr;
  const bool lives = std::ranges::any_of(end.stall->threads, [&](const ThreadStack& thread) {
    return std::ranges::count(thread.ids, other->thread) != 0;
  });
  return lives ? nullptr : &*other;
}

struct Candidate {
  Finding finding;
  std::tuple<bool, bool, bool, Time> gravity;
};

std::optional<Candidate> JudgeChain(const Blame& blame, Stands& stands, const Victim& victim,
                                    const Chain& chain, bool gave_up, Time moment) {
  if (chain.stops.empty()) return std::nullopt;
  const Stop& end = chain.stops[0];
  const bool moves = chain.end == Chain::End::kMoves;
  if (moves && (!gave_up || !chain.needed)) return std::nullopt;
  Hang facts = {.end = chain.end,
                .circle = chain.circle,
                .length = moves ? victim.still.length() : end.still,
                .gave_up = gave_up,
                .lost = chain.lost};
  if (chain.end == Chain::End::kStuck)
    facts.threads_started = ThreadsLeftBehind(blame, stands, end);
  if (!moves) facts.raised = EarlierError(blame.process(end.process), end, moment);

  Finding finding = {.cause = facts.threads_started ? &causes::kForkedThreads : &causes::kStalled,
                     .time = std::max<Time>(moment - facts.length, 0)};
  std::set<std::pair<ProcessId, const ThreadStack*>> known;
  for (size_t at = 0; at < chain.stops.size(); ++at) {
    if (!IsWrapper(blame, chain, at))
      AddWaiter(blame, stands, chain.stops[at], finding.waits, known);
  }
  facts.chained = finding.waits.size();
  for (const auto* others : {&chain.ranks, &chain.bystanders}) {
    for (const Stop& stop : *others) AddWaiter(blame, stands, stop, finding.waits, known);
  }
  const Awaited awaited = finding.waits[0].awaited;
  if (chain.end == Chain::End::kMeeting) {
    // Ranks of which there is no trace may be at work.
    const uint64_t size = LaunchOf(blame.process(end.process)).value_or(format::Launch()).size;
    if (!gave_up && !chain.lost && size > chain.ranks.size() + 1) return std::nullopt;
    std::ranges::stable_sort(finding.waits, {}, &Waiter::processes);
    facts.chained = 0;
  }

  const bool certain = chain.end == Chain::End::kCircle || facts.threads_started ||
                       (awaited == Awaited::kContinuation && facts.chained > 1);
  const bool on_outside =
      chain.end == Chain::End::kStuck &&
      (awaited == Awaited::kFile || awaited == Awaited::kNetwork || awaited == Awaited::kGpu);
  if (!gave_up && !certain &&
      facts.length < std::max(on_outside ? kLeastHangOnOutside : kLeastHang,
                              kTimesLongestEnded * LongestEndedAt(blame, end))) {
    return std::nullopt;
  }
  const bool running = blame.process(victim.process).ending.how == How::kRunning;
  finding.severity = running && !certain && !gave_up ? Severity::kWarning : Severity::kError;
  blame.Involve(finding, chain.lost.value_or(finding.waits[0].process));
  if (!chain.lost) finding.ranks = finding.waits[0].ranks;
  finding.facts.Set(facts);
  return Candidate{std::move(finding), {!moves, certain, facts.chained > 1, facts.length}};
}

// A rank that fails cuts its peers' waits short, however healthy those were.
bool WasCutShort(const Blame& blame, const JobEnd& end, const std::vector<Victim>& victims,
                 Time moment) {
  if (!end.first || std::ranges::count(victims, *end.first, &Victim::process) != 0) return false;
  const Process& first = blame.process(*end.first);
  const bool by_itself = first.FatalException() != nullptr || !blame.WasStopped(*end.first) ||
                         first.ending.code == SIGKILL;
  const Time failed = FailedAt(first);
  return by_itself && failed <= moment + kSecond && failed > moment - kLeastHang;
}

}  // namespace

std::vector<Finding> DiagnoseHang(const Blame& blame) {
  const auto stalled = [](const Process& process) { return !process.stalls.latest.empty(); };
  if (std::ranges::none_of(blame.ledger().processes, stalled)) return {};
  const JobEnd end = EndOfJob(blame.ledger());
  if (end.state == JobEnd::State::kWell) return {};
  Stands stands(blame);
  const std::vector<Victim> victims = VictimsOf(blame, stands);
  if (victims.empty()) return {};
  const Time moment = std::ranges::min(victims, {}, [](const Victim& victim) {
                        return victim.still.until;
                      }).still.until;
  if (WasCutShort(blame, end, victims, moment)) return {};
  const bool gave_up = std::ranges::any_of(victims, &Victim::gave_up);

  Chains chains(blame, stands, moment);
  std::optional<Candidate> gravest;
  bool met_ranks = false;
  for (const Victim& victim : victims) {
    // One of the ranks in a collective leads to all the others.
    const Awaited awaited = stands.Of(victim.process, *victim.still.stall->main()).awaited;
    if (met_ranks && blame.process(victim.process).rank &&
        (awaited == Awaited::kCollective || awaited == Awaited::kGpu ||
         awaited == Awaited::kChild)) {
      continue;
    }
    const Chain chain = chains.From(victim.process);
    met_ranks |= !chain.ranks.empty();
    auto candidate = JudgeChain(blame, stands, victim, chain, gave_up, moment);
    if (candidate && (!gravest || candidate->gravity > gravest->gravity))
      gravest = std::move(candidate);
  }
  if (!gravest) return {};
  return {std::move(gravest->finding)};
}

std::vector<Waiter> WaitsOfRanks(const Blame& blame, const Finding& finding) {
  Stands stands(blame);
  std::vector<Waiter> waits;
  std::set<std::pair<ProcessId, const ThreadStack*>> known;
  std::vector<ProcessId> ids(finding.processes.begin(), finding.processes.end());
  for (const Holder& side : finding.holders) ids.push_back(side.process);
  for (const ProcessId id : ids) {
    const Process& process = blame.process(id);
    Stop stop = {id};
    if (const auto& glimpse = process.stalls.glimpse; glimpse && glimpse->seen > finding.time)
      stop = {id, &*glimpse, glimpse->main()};
    for (const Stillness& still : StillnessesOf(process)) {
      if (still.stall->seen > finding.time &&
          (stop.stall == nullptr || (stop.stall->moving && still.until > stop.stall->seen)))
        stop = {id, still.stall, still.stall->main(), still.length()};
    }
    if (stop.thread != nullptr) AddWaiter(blame, stands, stop, waits, known);
  }
  return waits;
}

}  // namespace gputrace
