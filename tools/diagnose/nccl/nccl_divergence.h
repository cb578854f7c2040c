// Ranks that made different calls where they had to make the same.
#pragma once

#include "tools/diagnose/nccl/nccl_wording.h"

namespace gputrace {

// The earliest of the calls at which they are first known to differ.
Time TimeOfDivergence(NcclParties parties, NcclAgreement agreement);

Finding ExplainDivergence(const Blame& blame, const CommunicatorNames& names, NcclParties parties,
                          NcclAgreement agreement);

// For a communicator that never formed, since its ranks disagree on who they are.
Finding ExplainConflict(const Blame& blame, const CommunicatorNames& names);

}  // namespace gputrace
