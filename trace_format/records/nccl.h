// NCCL. A `comm` is a communicator's handle, which a later one may reuse. A `number` counts the
// inits of its process from 1, and stands for the communicator before it has a handle.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

// Of Acquire and Release records. ncclMemAlloc's memory is also `gpu-memory`.
inline constexpr std::string_view kNcclComm = "nccl-comm";
inline constexpr std::string_view kNcclMemory = "nccl-memory";
inline constexpr std::string_view kNcclRegistration = "nccl-registration";
// Of calls that acquire nothing.
inline constexpr std::string_view kNcclCall = "nccl";

inline constexpr uint64_t kNcclInProgress = 7;

enum class NcclOp : uint8_t {
  kNone,
  kAllReduce,
  kBroadcast,
  kReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kGather,
  kScatter,
  kSend,
  kReceive,
  kSplit,  // Only in an NcclPoint.
};

// The next three are written before the real call, which may never return.

struct NcclOperation {
  uint64_t call = 0;
  uint64_t stack = 0;
  Key comm;
  Key stream;
  NcclOp operation = NcclOp::kNone;
  uint64_t count = 0;
  uint64_t datatype = 0;   // As ncclDataType_t.
  uint64_t reduction = 0;  // As ncclRedOp_t.
  uint64_t peer = 0;       // Or the root.
  uint64_t captured = 0;   // 1 if the stream was being captured into a graph.
  GPUTRACE_RECORD(60, "nccl-operation",
                  F(call) F(stack) F(comm) F(stream) F(operation) F(count) F(datatype) F(reduction)
                      F(peer) F(captured))
};

enum class NcclBirth : uint8_t { kById, kAll, kSplit, kShrink, kUnseen };

// ncclCommInitAll writes one for each rank.
struct NcclInit {
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t number = 0;
  NcclBirth birth = NcclBirth::kById;
  // A hash of the unique id. For a split, one more than the colour, or 0 for none. For a shrink, a
  // hash of the excluded ranks.
  uint64_t id = 0;
  uint64_t size = 0;  // 0 for a split or a shrink, whose NcclState tells it and the rank.
  uint64_t rank = 0;
  uint64_t device = 0;  // One more than the ordinal, or 0 if unknown.
  Key parent;
  GPUTRACE_RECORD(62, "nccl-init",
                  F(call) F(stack) F(number) F(birth) F(id) F(size) F(rank) F(device) F(parent))
};

enum class NcclAction : uint8_t {
  kOther,
  kGroupStart,
  kGroupEnd,
  kSimulate,  // The group's calls are dropped.
  kFinalize,
  kDestroy,
  kAbort,
};

struct NcclStep {
  uint64_t call = 0;
  uint64_t stack = 0;
  NcclAction action = NcclAction::kOther;
  Key comm;
  GPUTRACE_RECORD(63, "nccl-step", F(call) F(stack) F(action) F(comm))
};

// The thread is back from its last operation, init or step.
struct NcclReturn {
  GPUTRACE_RECORD(61, "nccl-return", )
};

// What has become of an init: a `status` of 0 is ready.
struct NcclState {
  uint64_t number = 0;
  Key comm;
  uint64_t status = 0;
  uint64_t size = 0;  // With `rank` and `device`, NCCL's own answer, if it gave one.
  uint64_t rank = 0;
  uint64_t device = 0;
  GPUTRACE_RECORD(64, "nccl-state", F(number) F(comm) F(status) F(size) F(rank) F(device))
};

// A call failed, or ncclCommGetAsyncError told of a failure that it had not told of before.
struct NcclError {
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t status = 0;
  Key comm;
  uint64_t asynchronous = 0;
  std::string_view message;  // From ncclGetLastError.
  GPUTRACE_RECORD(65, "nccl-error", F(call) F(stack) F(status) F(comm) F(asynchronous) F(message))
};

// The rest stand in a checkpoint of version 1 for all that came before. Their times are the
// writer's clock's.

enum class NcclPhase : uint8_t { kJoining, kReady, kFailed };

// How much of a communicator's calls can be compared with other ranks'.
enum class NcclTrust : uint8_t { kAll, kUntilError, kNone };

// The `empties` of a member: bits on its sends and receives of no bytes.
inline constexpr uint64_t kNcclEmptiesCounted = 1;  // Else its channels may lack some of them.
inline constexpr uint64_t kNcclEmptiesMade = 2;

// One rank of a communicator.
struct NcclKeptMember {
  uint64_t number = 0;
  Key comm;  // 0 once it is destroyed.
  uint64_t call = 0;
  uint64_t stack = 0;
  NcclBirth birth = NcclBirth::kById;
  uint64_t lineage = 0;  // The same on every rank, or 0 if unknown.
  uint64_t parent_lineage = 0;
  uint64_t size = 0;
  uint64_t rank = 0;
  uint64_t device = 0;
  NcclPhase phase = NcclPhase::kJoining;
  NcclTrust trust = NcclTrust::kAll;
  uint64_t captured = 0;  // The sum of the hashes of its captured collectives.
  uint64_t began = 0;
  uint64_t ended = 0;
  NcclAction ending = NcclAction::kOther;
  uint64_t empties = 0;
  GPUTRACE_RECORD(66, "nccl-kept-member",
                  F(number) F(comm) F(call) F(stack) F(birth) F(lineage) F(parent_lineage) F(size)
                      F(rank) F(device) F(phase) F(trust) F(captured) F(began) F(ended) F(ending)
                          F(empties))
};

// Calls from one stack. `number` 0 has those on no communicator, or on one that is no longer kept.
struct NcclKeptTotal {
  uint64_t number = 0;
  uint64_t call = 0;
  uint64_t stack = 0;
  NcclOp operation = NcclOp::kNone;
  uint64_t calls = 0;
  uint64_t bytes = 0;
  uint64_t captured = 0;
  GPUTRACE_RECORD(67, "nccl-kept-total",
                  F(number) F(call) F(stack) F(operation) F(calls) F(bytes) F(captured))
};

// The call at `position`, from 1, of a channel: 0 for collectives, 1 for splits, 2 + 2 * peer for
// sends and 3 + 2 * peer for receives. `hash` covers it and every call before it.
struct NcclPoint {
  uint64_t number = 0;
  uint64_t channel = 0;
  uint64_t position = 0;
  uint64_t hash = 0;
  uint64_t at = 0;
  uint64_t stack = 0;
  NcclOp operation = NcclOp::kNone;
  uint64_t count = 0;
  uint64_t datatype = 0;
  uint64_t reduction = 0;
  uint64_t peer = 0;
  GPUTRACE_RECORD(68, "nccl-point",
                  F(number) F(channel) F(position) F(hash) F(at) F(stack) F(operation) F(count)
                      F(datatype) F(reduction) F(peer))
};

struct NcclKeptError {
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t status = 0;
  uint64_t number = 0;
  uint64_t asynchronous = 0;
  uint64_t entered = 0;  // When the call, or the init that it tells of, began.
  uint64_t at = 0;
  uint64_t repeats = 0;
  uint64_t recovered = 0;
  std::string_view message;
  GPUTRACE_RECORD(69, "nccl-kept-error",
                  F(call) F(stack) F(status) F(number) F(asynchronous) F(entered) F(at) F(repeats)
                      F(recovered) F(message))
};

// A thread that has not returned from a call.
struct NcclKeptEntry {
  uint64_t caller = 0;  // Its tid.
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t entered = 0;
  GPUTRACE_RECORD(70, "nccl-kept-entry", F(caller) F(call) F(stack) F(entered))
};

// How many ended communicators are no longer kept one by one.
struct NcclRetired {
  uint64_t count = 0;
  GPUTRACE_RECORD(71, "nccl-retired", F(count))
};

#undef F

using NcclRecords =
    std::tuple<NcclOperation, NcclReturn, NcclInit, NcclStep, NcclState, NcclError, NcclKeptMember,
               NcclKeptTotal, NcclPoint, NcclKeptError, NcclKeptEntry, NcclRetired>;

template <typename Record>
concept NcclRecord = Record::kType >= 60 && Record::kType <= 74;

}  // namespace gputrace::format
