// What each of the ledger's types consists of, for an Archive. A field that is not listed in
// ledger.cc is lost in a fold.
#pragma once

#include "tools/ledger/ledger.h"
#include "tools/ledger/nccl.h"
#include "tools/replay/saved/archive.h"

namespace gputrace {

void Transfer(Archive& a, Amount& amount);
void Transfer(Archive& a, Act& act);
void Transfer(Archive& a, Arrival& arrival);
void Transfer(Archive& a, CallCount& count);
void Transfer(Archive& a, CardReading& reading);
void Transfer(Archive& a, CardScene& scene);
void Transfer(Archive& a, Crash& crash);
void Transfer(Archive& a, Failure& failure);
void Transfer(Archive& a, Holding& holding);
void Transfer(Archive& a, LockOfEverything& lock);
void Transfer(Archive& a, Look& look);
void Transfer(Archive& a, MemoryMoment& moment);
void Transfer(Archive& a, MemoryScope& scope);
void Transfer(Archive& a, Monitoring& monitoring);
void Transfer(Archive& a, NameHistory& history);
void Transfer(Archive& a, NcclLog& log);
void Transfer(Archive& a, Promise& promise);
void Transfer(Archive& a, Raised& raised);
void Transfer(Archive& a, Scene& scene);
void Transfer(Archive& a, Stalls& stalls);
void Transfer(Archive& a, SourceEvidence::Cell& cell);
void Transfer(Archive& a, StepState& p);
void Transfer(Archive& a, Training& training);

// The accounts of one that is `finished` are closed.
void TransferProcess(Archive& a, Ledger& ledger, ProcessId id, bool finished);

// After loading: drops what no replay would have left in a scene, and diagnoses do not expect.
// What was loaded is the `cards`, and the failures from `first_failure` on.
void MendScenes(Ledger& ledger, const std::vector<uint64_t>& cards, size_t first_failure);

// Has all of the table saved, so that loading gives the ids in the order that the records did.
void ReferToAll(Archive& a, const StackTable& table);

// Saves those that the archive has referred to. They are loaded before all else.
void TransferStacks(Archive& a, StackTable& table);

}  // namespace gputrace
