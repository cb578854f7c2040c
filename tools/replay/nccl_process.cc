#include "tools/replay/nccl_process.h"

#include <set>

namespace gputrace {

NcclLog& NcclLogOf(Ledger& ledger, ProcessId process) {
  if (ledger.nccl == nullptr) ledger.nccl = std::make_shared<NcclLedger>();
  return ledger.nccl->logs[process];
}

NcclProcess::NcclProcess(const Context& context, Definitions& definitions)
    : definitions_(definitions),
      log_(NcclLogOf(context.ledger, context.process)),
      costs_(context.ledger.stacks, logger_) {}

NcclSource NcclProcess::End(const TraceFile& file, RunClock clock, Time from) {
  const auto name = [&](uint64_t call) { log_.functions[call] = definitions_.Call(call).function; };
  std::set<StackId> calling;
  const auto count = [&](const NcclTotals& totals) {
    for (const auto& [key, total] : totals) {
      definitions_.Call(key.first).others += total.InStretch().calls;
      calling.insert(key.second);
    }
  };
  for (auto& [number, member] : log_.members) {
    name(member.call);
    count(member.totals);
    for (auto& [channel, sequence] : member.channels) sequence.Thin();
  }
  count(log_.other_totals);
  for (const NcclFailure& failure : log_.failures) {
    name(failure.call);
    if (static_cast<Time>(failure.at) < from) continue;
    definitions_.Call(failure.call).failures += failure.repeats;
    if (failure.asynchronous != 0) definitions_.Call(failure.call).others += failure.repeats;
  }
  for (const format::NcclKeptEntry& entry : log_.entries) name(entry.call);
  NcclSource source = {file, clock, {}, std::move(folded_)};
  for (const auto& [id, stack] : definitions_.stacks()) {
    if (calling.contains(stack)) source.stacks[id] = stack;
  }
  return source;
}

}  // namespace gputrace
