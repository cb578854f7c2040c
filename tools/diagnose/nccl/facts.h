// What is concluded of NCCL. docs/nccl.md gives the rules.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_standoff.h"
#include "tools/diagnose/text.h"

namespace gputrace {

struct NcclError {
  const NcclFailure& error;
  bool of_init = false;
  bool by_maker = false;  // Its site is where the communicator was made.
  std::optional<FailedCall> beneath;
  std::optional<Shortage> shortage;  // Of that.
};

// Ranks that made different calls where they had to make the same. The holders are their camps.
struct Disagreement {
  std::vector<NcclParty> parties;
  NcclAgreement agreement;
  std::set<int> blamed;
  size_t camps = 0;
  bool has_usual = false;  // The last camp is free of blame.
  bool visible = false;    // Otherwise the calls that differed were folded away.
  bool same_line = false;
  // A line from which only the odd camp made calls, and how many.
  std::optional<std::pair<Site, uint64_t>> private_line;
};

// A communicator that never formed, since its ranks disagree on who they are.
struct Conflict {
  bool of_size = false;
  std::vector<std::vector<NcclSeat>> camps;  // One for each holder.
};

struct Waiting {
  Standoff standoff;
  Time waited = 0;  // These two are of the first waiter.
  bool gave_up = false;
  bool extra = false;         // Most ranks finished, so the few that went on are the odd ones.
  bool private_line = false;  // No laggard ever made a call from the first waiter's line.
  bool recovered = false;
  std::optional<Standoff> circle;  // In which the first laggard waits in its turn.
};

void Tell(const NcclError& facts, Words& out);
void Tell(const Disagreement& facts, Words& out);
void Tell(const Conflict& facts, Words& out);
void Tell(const Waiting& facts, Words& out);

std::string ClaimOf(const NcclMember& member, bool of_size);  // "as one of 8 ranks"
std::string CallOf(const Ledger& ledger, const CommunicatorNames& names, const Stance& stance);
void TellOfOtherCommunicators(Words& out);

// The earliest of the calls at which they are first known to differ.
Time TimeOfDivergence(NcclParties parties, NcclAgreement agreement);

Finding JudgeDivergence(const Blame& blame, const CommunicatorNames& names, NcclParties parties,
                        NcclAgreement agreement);
Finding JudgeConflict(const Blame& blame, const CommunicatorNames& names);
Finding JudgeStandoff(const Blame& blame, const Fates& fates, const Standoff& standoff,
                      const Standoff* circle);

}  // namespace gputrace
