// One process's NCCL records, in order, to a bounded summary of them. Their stacks and times must
// be the ledger's.
#pragma once

#include <deque>
#include <functional>

#include "tools/ledger/nccl.h"

namespace gputrace {

class NcclLogger {
 public:
  // It goes on from what the log has.
  explicit NcclLogger(NcclLog& log);
  NcclLogger(const NcclLogger&) = delete;
  NcclLogger& operator=(const NcclLogger&) = delete;

  // With a `stack` in place of the record's.
  void Add(uint64_t tid, uint64_t time, const format::NcclOperation& record, StackId stack);
  void Add(uint64_t tid, uint64_t time, const format::NcclOperation& record) {
    Add(tid, time, record, static_cast<StackId>(record.stack));
  }
  void Add(uint64_t tid, uint64_t time, const format::NcclReturn& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclInit& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclStep& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclState& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclError& record);
  // These come from a checkpoint of version 1.
  void Add(uint64_t tid, uint64_t time, const format::NcclKeptMember& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclKeptTotal& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclPoint& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclKeptError& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclKeptEntry& record);
  void Add(uint64_t tid, uint64_t time, const format::NcclRetired& record);

  // The communicator that NCCL is most likely working for on `device`, which may be 0 for any.
  NcclMember* Current(uint64_t device);
  NcclMember* Numbered(uint64_t number);
  const std::vector<format::NcclKeptEntry>& entries() const { return log_.entries; }

  // Sees every point as it is made, before any is thinned.
  std::function<void(uint64_t number, NcclChannel, const NcclSequence::Point&)> watch;

 private:
  NcclMember& MemberOf(uint64_t comm, uint64_t time);
  NcclMember* Find(uint64_t comm);
  void Append(NcclMember& member, NcclChannel channel, const NcclCall& call, uint64_t time);
  void Enter(uint64_t tid, uint64_t time, uint64_t call, uint64_t stack);
  void Index(NcclMember& member);
  void Close(NcclMember& member);

  NcclLog& log_;
  absl::flat_hash_map<uint64_t, NcclMember*> open_;  // By handle.
  std::deque<uint64_t> closed_;                      // Numbers, oldest first.
  NcclMember* latest_ = nullptr;
  uint64_t last_unseen_ = uint64_t{1} << 32;  // Above any number that the library gives.
  bool unrecovered_ = false;
};

}  // namespace gputrace
