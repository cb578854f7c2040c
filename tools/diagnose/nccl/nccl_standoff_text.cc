// A standoff as a finding.
#include <algorithm>
#include <csignal>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_standoff.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

std::set<int> RanksOf(const std::vector<Stance>& stances) {
  std::set<int> ranks;
  for (const Stance& stance : stances) ranks.insert(stance.rank);
  return ranks;
}

class Telling {
 public:
  Telling(const Blame& blame, const Fates& fates, const Standoff& standoff)
      : blame_(blame),
        fates_(fates),
        standoff_(standoff),
        names_(blame.ledger(), standoff.communicator),
        waiter_(standoff.waiters[0]),
        init_(standoff.parties.empty()),
        splits_(!init_ && standoff.parties[0].channel == kSplits) {}

  Finding Tell() {
    const bool died = standoff_.verdict == Verdict::kDied;
    finding_ = {
        .cause = died               ? &causes::kRankDied
                 : init_ || splits_ ? &causes::kInit
                                    : &causes::kMissingRank,
        .severity = standoff_.verdict <= Verdict::kStuck ? Severity::kError : Severity::kNote,
        .time = waiter_.since};
    finding_.parting = std::make_shared<Parting>(
        Parting{names_.id(), standoff_.position - std::min<uint64_t>(standoff_.position, 1),
                standoff_.position});
    if (standoff_.laggards.empty()) return TellOfUnknownAbsentees();
    finding_.parting->last_progress =
        std::min(standoff_.laggards[0].since, ProcessOf(standoff_.laggards[0]).ending.time);
    // Where most ranks finished, the few that went on are the odd ones.
    const bool finished =
        standoff_.verdict == Verdict::kLeft || standoff_.verdict == Verdict::kUnmatched;
    const bool extra = finished && !init_ && standoff_.waiters.size() < standoff_.laggards.size();
    const bool private_line = finished && IsPrivateLine();
    Accuse(extra ? standoff_.waiters : standoff_.laggards);
    if (private_line && standoff_.waiters.size() == standoff_.laggards.size())
      Accuse(standoff_.waiters);
    Summarise(extra);
    if (finding_.severity == Severity::kError && Recovered()) {
      finding_.severity = Severity::kNote;
      finding_.summary += ", and the others recovered";
    }
    if (extra) TellOfWaiters();
    TellOfLaggards();
    if (!extra) TellOfWaiters();
    if (private_line) {
      Say(fmt::format("{} never made a call from the line of {}.",
                      Capitalised(Ranks(RanksOf(standoff_.laggards))), Ranks({waiter_.rank})));
    }
    TellOutcome();
    Advise(private_line);
    return std::move(finding_);
  }

 private:
  const Process& ProcessOf(const Stance& stance) const {
    return blame_.process(stance.seat.process);
  }
  void Say(std::string text) { finding_.evidence.push_back({std::move(text)}); }

  void Accuse(const std::vector<Stance>& stances) {
    for (const Stance& stance : stances) {
      finding_.processes.insert(stance.seat.process);
      finding_.ranks.insert(stance.rank);
    }
  }

  // As a job does that shrinks its communicator, or makes another, and ends well.
  bool Recovered() const {
    return std::ranges::all_of(standoff_.waiters, [&](const Stance& waiter) {
      const auto& members = blame_.ledger().nccl->logs.at(waiter.seat.process).members;
      const NcclMember& newest = members.rbegin()->second;
      return newest.phase == NcclPhase::kReady && static_cast<Time>(newest.began) > waiter.since &&
             blame_.EndedWell(waiter.seat.process);
    });
  }

  bool IsPrivateLine() const {
    if (init_ || standoff_.parties[0].channel != kCollectives) return false;
    std::vector<NcclSeat> seats;
    for (const Stance& laggard : standoff_.laggards) seats.push_back(laggard.seat);
    return !SitesOf(blame_, seats)
                .contains(SiteKey(blame_.SiteOf({waiter_.seat.process, waiter_.stack})));
  }

  std::string CallOf(const Stance& stance) const {
    if (stance.point != nullptr) return names_.Describe(stance.point->call);
    return blame_.ledger()
        .nccl->logs.at(stance.seat.process)
        .functions.at(stance.seat.member->call);
  }

  // "Rank 3", or "Rank 3, for one,".
  static std::string Speaker(const std::vector<Stance>& stances) {
    return fmt::format("Rank {}{}", stances[0].rank, stances.size() > 1 ? ", for one," : "");
  }

  void Summarise(bool extra) {
    const Stance& laggard = standoff_.laggards[0];
    const std::string behind = Capitalised(Ranks(RanksOf(standoff_.laggards)));
    const std::string ahead = Ranks(RanksOf(standoff_.waiters));
    if (standoff_.verdict == Verdict::kDied) {
      finding_.time = ProcessOf(laggard).ending.time;
      const bool one = standoff_.laggards.size() == 1;
      const std::string who = blame_.Who(laggard.seat.process);
      finding_.summary = fmt::format("{} {}, which left {} without {} ({}, {} in)", behind,
                                     one ? Describe(ProcessOf(laggard).ending) : "died", ahead,
                                     one ? "it" : "them", one ? who.substr(who.find("pid")) : who,
                                     Duration(finding_.time));
      return;
    }
    const std::string when = Duration(finding_.time);
    const bool open = standoff_.verdict == Verdict::kLongWait && !ProcessOf(laggard).ending.over();
    const char* has = standoff_.laggards.size() == 1 ? "has" : "have";
    if (init_) {
      finding_.summary = fmt::format("{} {} communicator {}, which {} began ({} in)", behind,
                                     open ? fmt::format("{} not joined", has) : "never joined",
                                     names_.id(), ahead, when);
      return;
    }
    const std::string at = names_.Position(standoff_.parties, standoff_.position);
    finding_.summary = fmt::format(
        "{} (communicator {}, {} in)",
        extra ? fmt::format("{} went on to {}, which the others never did", Capitalised(ahead), at)
              : fmt::format("{} {} {}", behind,
                            open ? fmt::format("{} not reached", has) : "never reached", at),
        names_.id(), when);
  }

  // The call that one of its threads is in, if any.
  std::string Inside(const Stance& stance) const {
    const auto log = blame_.ledger().nccl->logs.find(stance.seat.process);
    if (log == blame_.ledger().nccl->logs.end() || log->second.entries.empty()) return "";
    return log->second.functions.at(log->second.entries[0].call);
  }

  std::string WhatBecameOf(const Stance& laggard) const {
    const Process& process = ProcessOf(laggard);
    const NcclMember* member = laggard.seat.member;
    if (standoff_.verdict != Verdict::kDied && member != nullptr &&
        member->ending >= NcclAction::kFinalize && !blame_.EndedWell(laggard.seat.process)) {
      return member->ending == NcclAction::kAbort ? "aborted the communicator"
                                                  : "began to destroy the communicator";
    }
    if (standoff_.verdict == Verdict::kDied || standoff_.verdict == Verdict::kLeft ||
        standoff_.verdict == Verdict::kUnmatched || member == nullptr) {
      return Describe(process.ending);
    }
    const std::string inside = Inside(laggard);
    const std::string idle = Duration(std::max<Time>(process.ending.time - laggard.since, 0));
    return fmt::format("{} for {}", inside.empty() ? "went no further" : "stayed in " + inside,
                       idle);
  }

  void TellOfLaggards() {
    const Stance& laggard = standoff_.laggards[0];
    const std::set<int> ranks = RanksOf(standoff_.laggards);
    const std::string who = Speaker(standoff_.laggards);
    if (init_) {
      AddSide(blame_, {laggard.seat.process, 0}, "no init", ranks, finding_);
      if (standoff_.verdict != Verdict::kDied) {
        Say(fmt::format("{} made no call to join it, and {}{}.", who, WhatBecameOf(laggard),
                        ProcessOf(laggard).ending.over()
                            ? fmt::format(" ({} in)", Duration(ProcessOf(laggard).ending.time))
                            : ""));
      }
      return;
    }
    AddSide(blame_, {laggard.seat.process, laggard.stack}, CallOf(laggard), ranks, finding_);
    const std::string_view noun = NounOf(standoff_.parties[0].channel);
    const std::string text =
        laggard.point == nullptr
            ? fmt::format("{} {} after joining, with no {} made", who, WhatBecameOf(laggard), noun)
            : fmt::format("{} {} after {} {}, {}", who, WhatBecameOf(laggard), noun,
                          Count(laggard.point->position), CallOf(laggard));
    finding_.evidence.push_back({text, finding_.holders.back().site});
  }

  void TellOfWaiters() {
    if (!init_ && standoff_.position == 0) {
      return Say(fmt::format("No rank had made a call that it had not. {} {}.",
                             Speaker(standoff_.waiters), Describe(ProcessOf(waiter_).ending)));
    }
    const std::set<int> ranks = RanksOf(standoff_.waiters);
    AddSide(blame_, {waiter_.seat.process, waiter_.stack}, CallOf(waiter_), ranks, finding_);
    const bool later = waiter_.point != nullptr && waiter_.point->position != standoff_.position;
    finding_.evidence.push_back(
        {fmt::format("{} {} {}{}", Capitalised(Ranks(ranks)), init_ ? "waited in" : "went on to",
                     CallOf(waiter_),
                     later ? fmt::format(", {} calls later",
                                         Count(waiter_.point->position - standoff_.position))
                           : ""),
         finding_.holders.back().site});
  }

  void TellOutcome() {
    if (!init_ && standoff_.position == 0) return;
    const Ending& ending = ProcessOf(waiter_).ending;
    const std::string who = Speaker(standoff_.waiters);
    const std::string waited = Duration(fates_.Waited(waiter_));
    std::string text;
    if (fates_.GaveUp(waiter_) && waiter_.seat.member->ending == NcclAction::kAbort) {
      text = fmt::format("{} aborted the communicator {} after that call.", who, waited);
    } else if (ending.over()) {
      text = fmt::format("{} {} {} after that call.", who, Describe(ending),
                         Duration(std::max<Time>(ending.time - waiter_.since, 0)));
    } else {
      text = fmt::format("{} made that call {} before its trace ends.", who, waited);
    }
    Say(text + (standoff_.verdict <= Verdict::kStuck ? " The network is not at fault."
                : standoff_.verdict == Verdict::kUnmatched
                    ? " The call cannot have completed."
                    : " This alone does not tell a hang from one rank's long work."));
  }

  void Advise(bool private_line) {
    const int rank = standoff_.laggards[0].rank;
    std::string advice;
    if (standoff_.verdict == Verdict::kDied) {
      const Ending& ending = ProcessOf(standoff_.laggards[0]).ending;
      advice =
          ending.how == Ending::How::kExited || (ending.how == Ending::How::kSignalled &&
                                                 ending.code != SIGKILL && ending.code != SIGTERM)
              ? fmt::format(
                    "Look for the cause in rank {}'s own output. The other ranks' "
                    "errors only follow from it.",
                    rank)
              : "Find out what ended it: the scheduler's log and `dmesg` on its host tell.";
    } else if (standoff_.verdict != Verdict::kLeft && standoff_.verdict != Verdict::kUnmatched) {
      advice = fmt::format(
          "Find out what keeps rank {}: `py-spy dump` shows it while the job hangs. If that is "
          "work of its own, raise the process group's timeout.",
          rank);
    } else if (init_ || splits_) {
      advice = "Have every rank create the group, in the same order as its others, before it ends.";
    } else if (standoff_.parties[0].channel != kCollectives) {
      advice = "Match each send with one receive.";
    } else if (private_line) {
      advice = "Have every rank run that line: move it out of any branch that depends on the rank.";
    } else {
      advice =
          "Give every rank as many steps: even out the batches, or run the loop under DDP's "
          "`model.join()`.";
    }
    finding_.advice = {advice};
  }

  Finding TellOfUnknownAbsentees() {
    Accuse(standoff_.waiters);
    finding_.ranks.clear();
    const Communicator& communicator = names_.communicator();
    finding_.summary = fmt::format(
        "Communicator {} did not form: {} of its {} never joined or left no trace ({} in)",
        names_.id(), Count(communicator.size - communicator.seats.size()),
        Count(communicator.size, "rank"), Duration(finding_.time));
    TellOfWaiters();
    TellOutcome();
    finding_.advice = {
        "Check that every rank started and reached this line, and report on all "
        "hosts' traces together."};
    return std::move(finding_);
  }

  const Blame& blame_;
  const Fates& fates_;
  const Standoff& standoff_;
  CommunicatorNames names_;
  const Stance& waiter_;
  bool init_;
  bool splits_;
  Finding finding_;
};

}  // namespace

Finding ExplainStandoff(const Blame& blame, const Fates& fates, const Standoff& standoff) {
  return Telling(blame, fates, standoff).Tell();
}

}  // namespace gputrace
