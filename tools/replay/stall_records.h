// What a monitor's readings of threads and exceptions do to a process.
#pragma once

#include "tools/ledger/ledger.h"

namespace gputrace {

void AddRecord(const format::Stall& record, Time now, StackTable& stacks, Process& process);
void AddRecord(const format::Standing& record, Time now, StackTable& stacks, Process& process);
void AddRecord(const format::Moved& record, Time now, StackTable& stacks, Process& process);
void AddRecord(const format::Exception& record, Time now, StackTable& stacks, Process& process);

}  // namespace gputrace
