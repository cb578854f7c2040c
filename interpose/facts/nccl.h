// Facts about NCCL's communicators, and the calls on them. A `status` is an ncclResult_t.
#pragma once

#include <nccl.h>

#include "interpose/log/recording.h"

namespace gputrace::interpose {

// One call into NCCL, from before the real function until after it. NCCL calls its own exported
// functions, as ncclBcast does ncclBroadcast, and only the outermost call is the program's.
class NcclVisit {
 public:
  // `real` tells which copy of the library to put questions to.
  NcclVisit(Call& call, void* real);
  ~NcclVisit();
  NcclVisit(const NcclVisit&) = delete;
  NcclVisit& operator=(const NcclVisit&) = delete;

  // Whether to record it. If not, the other members must not be called.
  explicit operator bool() const { return traced_; }
  bool outermost() const { return outermost_; }

  // Before the real call. Each fills in the call and the stack.
  void Enter(format::NcclOperation operation, ncclComm_t comm, cudaStream_t stream);
  void Enter(format::NcclAction action, ncclComm_t comm = nullptr);
  // Returns its number, which it is given if it has none.
  uint64_t Enter(format::NcclInit init, ncclComm_t parent = nullptr);

  // Before an init overwrites `out`, where an earlier one may have left its handle.
  void Reuse(ncclComm_t* out);

  // After it, in this order. `out` is where an init puts its handle, or null if it makes none.
  // A split or a shrink has a `parent`.
  void Failed(ncclResult_t status, ncclComm_t comm = nullptr);
  void Began(uint64_t number, ncclComm_t* out, ncclResult_t status, ncclComm_t parent = nullptr);
  void GroupEnded(ncclResult_t status);
  void Return();

  // What ncclCommGetAsyncError said. Only a change is recorded: watchdogs ask all the time.
  void Polled(ncclComm_t comm, ncclResult_t status);

 private:
  void Recognise(ncclComm_t comm, bool may_ask);
  void RecordError(ncclResult_t status, ncclComm_t comm, bool asynchronous);
  void RecordNewError(ncclComm_t comm, ncclResult_t status);

  Call& call_;
  void* real_;
  bool outermost_;
  bool traced_;
  uint32_t stack_ = 0;
};

// Returns the first of `count` numbers for inits.
uint64_t ReserveNcclNumbers(uint64_t count);

// How deep the thread is in ncclGroupStart.
extern constinit thread_local uint32_t nccl_group_depth;

}  // namespace gputrace::interpose
