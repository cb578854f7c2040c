// Ranks that waited for others, in words.
#include <algorithm>
#include <csignal>

#include "tools/diagnose/hang/facts.h"
#include "tools/diagnose/nccl/facts.h"

namespace gputrace {
namespace {

class Telling {
 public:
  Telling(const Waiting& facts, Words& out)
      : facts_(facts),
        standoff_(facts.standoff),
        ledger_(out.blame.ledger()),
        names_(ledger_, standoff_.communicator),
        waiter_(standoff_.waiters[0]),
        out_(out) {}

  void Tell() {
    if (standoff_.laggards.empty()) return TellOfUnknownAbsentees();
    Summarise();
    if (facts_.recovered) out_.Summarise(", and the others recovered");
    if (facts_.extra) TellOfWaiters();
    TellOfLaggards();
    TellWhereLaggardIs();
    if (!facts_.extra) TellOfWaiters();
    if (facts_.private_line) {
      out_.Say("{} never made a call from the line of {}.",
               Capitalised(Ranks(RanksOf(standoff_.laggards))), Ranks({waiter_.rank}));
    }
    if (facts_.circle) return TellOfCircle(*facts_.circle);
    TellOutcome();
    out_.Advise(Cure());
  }

 private:
  const Stance& laggard() const { return standoff_.laggards[0]; }
  const Ending& EndOf(const Stance& stance) const {
    return ledger_.processes[stance.seat.process].ending;
  }
  Site SiteOf(const Stance& stance) const {
    return out_.blame.SiteOf({stance.seat.process, stance.stack});
  }

  // "Rank 3", or "Rank 3, for one,".
  static std::string Speaker(const std::vector<Stance>& stances) {
    return fmt::format("Rank {}{}", stances[0].rank, stances.size() > 1 ? ", for one," : "");
  }

  void Summarise() {
    const std::string behind = Capitalised(Ranks(RanksOf(standoff_.laggards)));
    const std::string ahead = Ranks(RanksOf(standoff_.waiters));
    const std::string when = Duration(out_.finding.time);
    const bool one = standoff_.laggards.size() == 1;
    if (standoff_.verdict == Verdict::kDied) {
      const ProcessId id = laggard().seat.process;
      return out_.Summarise("{} {}, which left {} without {} ({}, {} in)", behind,
                            one ? Describe(EndOf(laggard())) : "died", ahead, one ? "it" : "them",
                            one ? out_.blame.Pid(id) : out_.blame.Who(id), when);
    }
    const bool open = standoff_.verdict == Verdict::kLongWait && !EndOf(laggard()).over();
    const char* never = !open ? "never" : one ? "has not" : "have not";
    if (standoff_.init()) {
      return out_.Summarise("{} {} joined communicator {}, which {} began ({} in)", behind, never,
                            names_.id(), ahead, when);
    }
    const std::string at = names_.Position(standoff_.parties, standoff_.position);
    facts_.extra
        ? out_.Summarise("{} went on to {}, which the others never did", Capitalised(ahead), at)
        : out_.Summarise("{} {} reached {}", behind, never, at);
    out_.Summarise(" (communicator {}, {} in)", names_.id(), when);
  }

  std::string WhatBecameOfLaggard() const {
    const auto [id, member] = laggard().seat;
    const bool died = standoff_.verdict == Verdict::kDied;
    if (!died && member != nullptr && member->ending >= NcclAction::kFinalize &&
        !out_.blame.EndedWell(id)) {
      return member->ending == NcclAction::kAbort ? "aborted the communicator"
                                                  : "began to destroy the communicator";
    }
    if (died || standoff_.finished() || member == nullptr) return Describe(EndOf(laggard()));
    const NcclLog& log = ledger_.nccl->logs.at(id);
    return fmt::format("{} for {}",
                       log.entries.empty() ? "went no further"
                                           : "stayed in " + log.functions.at(log.entries[0].call),
                       Duration(std::max<Time>(EndOf(laggard()).time - laggard().since, 0)));
  }

  void TellOfLaggards() {
    const std::string who = Speaker(standoff_.laggards);
    const std::string fate = WhatBecameOfLaggard();
    if (standoff_.init()) {
      if (standoff_.verdict == Verdict::kDied) return;
      const Ending& end = EndOf(laggard());
      return out_.Say("{} made no call to join it, and {}{}.", who, fate,
                      end.over() ? fmt::format(" ({} in)", Duration(end.time)) : "");
    }
    const std::string_view noun = NounOf(standoff_.parties[0].channel);
    if (laggard().point == nullptr)
      return out_.SayAt(SiteOf(laggard()), "{} {} after joining, with no {} made", who, fate, noun);
    out_.SayAt(SiteOf(laggard()), "{} {} after {} {}, {}", who, fate, noun,
               Count(laggard().point->position), CallOf(ledger_, names_, laggard()));
  }

  // Null unless it was seen after it fell behind.
  const Waiter* LaggardNow() const {
    const std::vector<Waiter>& waits = out_.finding.waits;
    const bool seen =
        !waits.empty() && !standoff_.finished() && standoff_.verdict != Verdict::kDied &&
        waits[0].ranks.contains(ledger_.processes[laggard().seat.process].rank.value_or(-1));
    return seen || (!waits.empty() && waits[0].process == laggard().seat.process &&
                    standoff_.verdict == Verdict::kStuck)
               ? waits.data()
               : nullptr;
  }

  void TellWhereLaggardIs() {
    const ProcessId id = laggard().seat.process;
    if (const Raised* raised = ledger_.processes[id].FatalException();
        raised != nullptr && standoff_.verdict == Verdict::kDied) {
      out_.SayAt(out_.blame.SiteOf({id, raised->stack}), "It failed with {} at", Describe(*raised));
    } else if (const Waiter* now = LaggardNow()) {
      TellWhereItStands(*now, out_);
    }
  }

  void TellOfWaiters() {
    if (standoff_.level()) {
      return out_.Say("No rank had made a call that it had not. {} {}.", Speaker(standoff_.waiters),
                      Describe(EndOf(waiter_)));
    }
    const uint64_t later =
        waiter_.point != nullptr ? waiter_.point->position - standoff_.position : 0;
    out_.SayAt(SiteOf(waiter_), "{} {} {}{}", Capitalised(Ranks(RanksOf(standoff_.waiters))),
               standoff_.init() ? "waited in" : "went on to", CallOf(ledger_, names_, waiter_),
               later != 0 ? fmt::format(", {} calls later", Count(later)) : "");
  }

  void TellOutcome() {
    if (standoff_.level()) return;
    const Ending& ending = EndOf(waiter_);
    const std::string waited = Duration(facts_.waited);
    std::string text = fmt::format("made that call {} before its trace ends", waited);
    if (facts_.gave_up && waiter_.seat.member->ending == NcclAction::kAbort) {
      text = fmt::format("aborted the communicator {} after that call", waited);
    } else if (ending.over()) {
      text = fmt::format("{} {} after that call", Describe(ending),
                         Duration(std::max<Time>(ending.time - waiter_.since, 0)));
    }
    out_.Say("{} {}. {}", Speaker(standoff_.waiters), text,
             standoff_.verdict <= Verdict::kStuck ? "The network is not at fault."
             : standoff_.verdict == Verdict::kUnmatched
                 ? "The call cannot have completed."
                 : "This alone does not tell a hang from one rank's long work.");
  }

  void TellOfCircle(const Standoff& next) {
    const auto waiter = std::ranges::find(next.waiters, laggard().seat.process,
                                          [](const Stance& stance) { return stance.seat.process; });
    out_.SayAt(SiteOf(*waiter),
               "The ranks wait for each other. Rank {} is itself {} communicator {}",
               laggard().rank, next.init() ? "joining" : "waiting on", next.communicator + 1);
    out_.Advise(
        standoff_.init() && next.init()
            ? "Make each unique id on one rank and send it to the others, and create groups in the "
              "same order on all ranks."
            : "Have all ranks use their groups, and their sends and receives, in one order.");
  }

  std::string Cure() const {
    if (standoff_.verdict == Verdict::kDied) {
      const Ending& ending = EndOf(laggard());
      if (ledger_.processes[laggard().seat.process].FatalException() != nullptr)
        return "Fix that error. The other ranks' errors only follow from it.";
      const bool own =
          ending.how == Ending::How::kExited || (ending.how == Ending::How::kSignalled &&
                                                 ending.code != SIGKILL && ending.code != SIGTERM);
      return own ? fmt::format(
                       "Look for the cause in rank {}'s own output. The other ranks' errors only "
                       "follow from it.",
                       laggard().rank)
                 : "Find out what ended it: the scheduler's log and `dmesg` on its host tell.";
    }
    if (const Waiter* now = LaggardNow(); now != nullptr && now->awaited == Awaited::kNothing)
      return "Raise the process group's timeout above the time that this work takes, or share the "
             "work out.";
    if (!standoff_.finished()) {
      return fmt::format(
          "Find out what keeps rank {}: `gputrace stacks` shows it while the job hangs. If that is "
          "work of its own, raise the process group's timeout.",
          laggard().rank);
    }
    if (standoff_.init() || standoff_.splits())
      return "Have every rank create the group, in the same order as its others, before it ends.";
    if (standoff_.parties[0].channel != kCollectives) return "Match each send with one receive.";
    if (facts_.private_line)
      return "Have every rank run that line: move it out of any branch that depends on the rank.";
    return "Give every rank as many steps: even out the batches, or run the loop under DDP's "
           "`model.join()`.";
  }

  void TellOfUnknownAbsentees() {
    const Communicator& communicator = names_.communicator();
    out_.Summarise(
        "Communicator {} did not form: {} of its {} never joined or left no trace ({} in)",
        names_.id(), Count(communicator.size - communicator.seats.size()),
        Count(communicator.size, "rank"), Duration(out_.finding.time));
    TellOfWaiters();
    TellOutcome();
    out_.Advise(
        "Check that every rank started and reached this line, and report on all hosts' traces "
        "together.");
  }

  const Waiting& facts_;
  const Standoff& standoff_;
  const Ledger& ledger_;
  CommunicatorNames names_;
  const Stance& waiter_;
  Words& out_;
};

}  // namespace

std::string CallOf(const Ledger& ledger, const CommunicatorNames& names, const Stance& stance) {
  if (stance.point != nullptr) return names.Describe(stance.point->call);
  if (stance.seat.member == nullptr) return "no init";
  return ledger.nccl->logs.at(stance.seat.process).functions.at(stance.seat.member->call);
}

void Tell(const Waiting& facts, Words& out) {
  Telling(facts, out).Tell();
  TellOfOtherCommunicators(out);
}

}  // namespace gputrace
