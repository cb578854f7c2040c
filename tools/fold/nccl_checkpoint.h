// What folding keeps of one process's NCCL records: its communicators, totals for each call and
// stack, failures, and of each sequence a recent tail and hashes at positions that all ranks share.
//
//   if constexpr (format::NcclRecord<Record>) return checkpoint.Add(tid, time, record);
//   ...
//   checkpoint.Emit([&](uint64_t time, const auto& record) { writer.Write(time, record); });
//
// The records that it gives back replace all that it was given, counts of calls included, and fold
// again to themselves. They need the definitions that their `call` and `stack` fields name.
#pragma once

#include <algorithm>

#include "tools/replay/nccl_logger.h"

namespace gputrace {

class NcclCheckpoint {
 public:
  // In time order.
  template <format::NcclRecord Record>
  void Add(uint64_t tid, uint64_t time, const Record& record) {
    last_time_ = time;
    book_.Add(tid, time, record);
  }

  // Times never decrease, and none is after the last that was added. Any time will do for a record
  // so long as their order holds, but with its own a communicator is charged with what it cost.
  void Emit(auto&& emit) {
    const NcclLog& log = book_.Summary();
    std::vector<const format::NcclKeptMember*> members;
    for (const auto& [number, member] : log.members) members.push_back(&member);
    std::ranges::stable_sort(members, {}, &format::NcclKeptMember::began);
    for (const auto* member : members) emit(std::min(member->began, last_time_), *member);

    const auto emit_last = [&](const auto& record) { emit(last_time_, record); };
    for (const auto& [number, member] : log.members) {
      for (const auto& total : Sorted(number, member.totals)) emit_last(total);
      for (const auto& [channel, sequence] : member.channels) {
        for (const auto& [position, hash, time, call, borrowed] : sequence.points()) {
          emit_last(format::NcclPoint{number, channel, position, hash, time, call.stack,
                                      call.operation, call.count, call.datatype, call.reduction,
                                      call.peer});
        }
      }
    }
    for (const auto& total : Sorted(0, log.other_totals)) emit_last(total);
    for (const NcclFailure& failure : log.failures) {
      format::NcclKeptError record = static_cast<const format::NcclKeptError&>(failure);
      record.message = failure.text;
      emit_last(record);
    }
    for (const auto& entry : log.entries) emit_last(entry);
    if (log.retired != 0) emit_last(format::NcclRetired{log.retired});
  }

 private:
  static std::vector<format::NcclKeptTotal> Sorted(uint64_t number, const NcclTotals& totals) {
    std::vector<format::NcclKeptTotal> records;
    for (const auto& [key, total] : totals) {
      records.push_back({number, key.first, key.second, total.operation, total.calls, total.bytes,
                         total.captured});
    }
    std::ranges::sort(records, {}, [](const auto& r) { return std::pair(r.call, r.stack); });
    return records;
  }

  NcclLogger book_;
  uint64_t last_time_ = 0;
};

}  // namespace gputrace
