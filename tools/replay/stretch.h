// What --from and --to do to the ledger: what was held at the start stays, and all that led up to
// it is forgotten.
#pragma once

#include "tools/ledger/ledger.h"

namespace gputrace {

// For a process that has begun by the stretch's start, whether or not it has ended.
void ForgetPast(Ledger& ledger, ProcessId id);

// After replay, which needs the earlier failures to tell which episode a later one belongs to.
void ForgetEarlierFailures(Ledger& ledger);

// A checkpoint has only summaries of the folded time. These cut them to a stretch, as nearly as
// they can.
Series Narrowed(const Series& whole, Stretch stretch);
void Narrow(Tally& tally, Stretch stretch);
void Narrow(Process& process, Stretch stretch);

}  // namespace gputrace
