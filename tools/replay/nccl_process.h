// The NCCL records of one process, and what NCCL acquires for its communicators.
#pragma once

#include "tools/read/merge.h"
#include "tools/read/run_clock.h"
#include "tools/replay/nccl_costs.h"

namespace gputrace {

// The same record with the ledger's stacks and times. A time of 0 means none.
template <format::NcclRecord Record>
Record InLedger(Record record, const Definitions::IdMap& stacks, RunClock clock) {
  const auto translate = [&](uint64_t& time) {
    time = time == 0 ? 0 : std::max<Time>(clock(time), 1);
  };
  if constexpr (requires { record.stack; }) {
    const auto found = stacks.find(record.stack);
    record.stack = found != stacks.end() ? found->second : 0;
  }
  if constexpr (requires { record.began; }) translate(record.began), translate(record.ended);
  if constexpr (requires { record.at; }) translate(record.at);
  if constexpr (requires { record.entered; }) translate(record.entered);
  return record;
}

// How to read a process's records again.
struct NcclSource {
  TraceFile file;
  RunClock clock;
  Definitions::IdMap stacks;  // Those from which it made calls.
  NcclLog folded;             // What led up to them.
};
using NcclSources = std::map<ProcessId, NcclSource>;

class NcclProcess {
 public:
  // It goes on from what the ledger has of the process.
  NcclProcess(const Context& context, Definitions& definitions);

  void Add(const RecordPlace& at, RunClock clock, const format::NcclRecord auto& record) {
    logger_.Add(at.tid, std::max<Time>(clock(at.time), 1),
                InLedger(record, definitions_.stacks(), clock));
  }
  // These are nearly all, and are not copied.
  void Add(const RecordPlace& at, RunClock clock, const format::NcclOperation& record) {
    logger_.Add(at.tid, std::max<Time>(clock(at.time), 1), record,
                definitions_.Stack(record.stack));
  }
  void Observe(const auto& record) { costs_.Observe(definitions_, record); }
  NcclLog& log() { return log_; }

  // As the file ends. It counts the calls, of which failures before `from` are left out.
  NcclSource End(const TraceFile& file, RunClock clock, Time from);

  void Transfer(Archive& a) { a(costs_); }

 private:
  Definitions& definitions_;
  NcclLog& log_;
  NcclLog folded_ = log_;
  NcclLogger logger_{log_};
  NcclCosts costs_;
};

// Made if there is none yet.
NcclLog& NcclLogOf(Ledger& ledger, ProcessId process);

// After every host: joins the processes' communicators, and finds exactly where any part ways.
void JoinNccl(const NcclSources& sources, Ledger& ledger);

}  // namespace gputrace
