// NCCL, linked or through dlsym.
#include "interpose/facts/nccl.h"

#include "interpose/facts/gpu_driver.h"
#include "interpose/facts/handles.h"
#include "interpose/hooks/wrapped.h"
#include "interpose/stack/capture.h"
#include "interpose/system/clock.h"
#include "interpose/system/intern_table.h"

namespace gputrace::interpose {
namespace {

using format::NcclAction;
using format::NcclBirth;
using format::NcclOp;

// Makes a hook of `kTrace(visit, real, arguments...)`, which sees only calls that are recorded.
template <const auto& kTrace>
constexpr auto kVisit = OnlyRecords{[](Call& call, auto real, auto... args) {
  NcclVisit visit(call, real.address);
  return visit ? kTrace(visit, real, args...) : real();
}};

ncclResult_t Finish(NcclVisit& visit, ncclResult_t status, ncclComm_t comm = nullptr) {
  visit.Failed(status, comm);
  visit.Return();
  return status;
}

// Operations. Their buffers are left out, and the rest of their arguments tell their shape.

template <NcclOp kOperation>
struct Operation {
  ncclResult_t operator()(NcclVisit& visit, auto real, const void*, void*, size_t count,
                          auto... rest) const {
    return (*this)(visit, real, static_cast<const void*>(nullptr), count, rest...);
  }

  ncclResult_t operator()(NcclVisit& visit, auto real, const void*, size_t count,
                          ncclDataType_t type, auto... rest) const {
    format::NcclOperation operation = {
        .operation = kOperation, .count = count, .datatype = static_cast<uint32_t>(type)};
    ncclComm_t comm = nullptr;
    cudaStream_t stream = nullptr;
    const auto note = [&]<typename Argument>(Argument argument) {
      if constexpr (std::is_same_v<Argument, ncclRedOp_t>) operation.reduction = argument;
      if constexpr (std::is_same_v<Argument, int>) operation.peer = static_cast<uint32_t>(argument);
      if constexpr (std::is_same_v<Argument, ncclComm_t>) comm = argument;
      if constexpr (std::is_same_v<Argument, cudaStream_t>) stream = argument;
    };
    (note(rest), ...);
    visit.Enter(operation, comm, stream);
    return Finish(visit, real(), comm);
  }
};

template <NcclOp kOperation>
constexpr Operation<kOperation> kOperate;

// Communicators.

// An id holds an address, and a secret by which to join.
uint64_t HashOf(const ncclUniqueId& id) {
  return format::Checksum(id.internal, sizeof id.internal);
}

ncclResult_t Init(NcclVisit& visit, auto real, const format::NcclInit& init, ncclComm_t* out,
                  ncclComm_t parent = nullptr) {
  visit.Reuse(out);
  const uint64_t number = visit.Enter(init, parent);
  const ncclResult_t status = real();
  visit.Failed(status);
  visit.Began(number, out, status, parent);
  visit.Return();
  return status;
}

format::NcclInit ById(uint64_t id, int size, int rank) {
  return {.id = id,
          .size = static_cast<uint32_t>(size),
          .rank = static_cast<uint32_t>(rank),
          .device = CurrentDevice()};
}

constexpr auto kInitRank = [](NcclVisit& visit, auto real, ncclComm_t* out, int size,
                              const ncclUniqueId& id, int rank, auto...) {
  return Init(visit, real, ById(HashOf(id), size, rank), out);
};

constexpr auto kInitScalable = [](NcclVisit& visit, auto real, ncclComm_t* out, int size, int rank,
                                  int count, ncclUniqueId* ids, ncclConfig_t*) {
  return Init(visit, real, ById(count > 0 && ids != nullptr ? HashOf(*ids) : 0, size, rank), out);
};

constexpr auto kInitAll = [](NcclVisit& visit, auto real, ncclComm_t* out, int size,
                             const int* devices) {
  constexpr int kMostDevices = 256;
  const int ranks = out != nullptr && size > 0 && size <= kMostDevices ? size : 0;
  // NCCL makes the id itself, and no other process shares it.
  const uint64_t id = Mix(Now(), Sys(SYS_getpid));
  const uint64_t first = ReserveNcclNumbers(ranks);
  if (ranks == 0) visit.Enter(NcclAction::kOther);
  for (int rank = 0; rank < ranks; ++rank) {
    visit.Enter(format::NcclInit{.number = first + rank,
                                 .birth = NcclBirth::kAll,
                                 .id = id,
                                 .size = static_cast<uint32_t>(size),
                                 .rank = static_cast<uint32_t>(rank),
                                 .device = DeviceOf(devices != nullptr ? devices[rank] : rank)});
  }
  const ncclResult_t status = real();
  visit.Failed(status);
  for (int rank = 0; rank < ranks; ++rank) visit.Began(first + rank, out + rank, status);
  visit.Return();
  return status;
};

constexpr auto kSplit = [](NcclVisit& visit, auto real, ncclComm_t parent, int colour, int /*key*/,
                           ncclComm_t* out, ncclConfig_t*) {
  const bool member = colour != NCCL_SPLIT_NOCOLOR;
  const uint64_t id = member ? uint64_t{static_cast<uint32_t>(colour)} + 1 : 0;
  return Init(visit, real, {.birth = NcclBirth::kSplit, .id = id}, member ? out : nullptr, parent);
};

constexpr auto kShrink = [](NcclVisit& visit, auto real, ncclComm_t parent, const int* excluded,
                            int count, ncclComm_t* out, auto...) {
  uint64_t id = 0;  // Ranks may list the excluded in any order.
  for (int i = 0; excluded != nullptr && i < count; ++i) id += Mix(Mix(0, excluded[i] + 1LL), 0);
  return Init(visit, real, {.birth = NcclBirth::kShrink, .id = id}, out, parent);
};

template <NcclAction kAction>
constexpr auto kEnd = [](NcclVisit& visit, auto real, ncclComm_t comm, auto...) {
  visit.Enter(kAction, comm);
  return Finish(visit, real(), comm);
};

constexpr auto kStep = [](NcclVisit& visit, auto real, auto...) {
  visit.Enter(NcclAction::kOther);
  return Finish(visit, real());
};

constexpr auto kPoll = [](NcclVisit& visit, auto real, ncclComm_t comm, ncclResult_t* error) {
  const ncclResult_t status = real();
  if (status == ncclSuccess) visit.Polled(comm, *error);
  return status;
};

// Groups. Their depth is kept even while nothing is recorded.

constexpr auto kGroupStart = [](Call& call, auto real) {
  NcclVisit visit(call, real.address);
  if (visit) visit.Enter(NcclAction::kGroupStart);
  const ncclResult_t status = real();
  if (visit.outermost() && status == ncclSuccess) ++nccl_group_depth;
  if (visit) visit.Failed(status);
  return status;
};

template <NcclAction kAction>
constexpr auto kGroupEnd = [](Call& call, auto real, auto...) {
  NcclVisit visit(call, real.address);
  if (visit) visit.Enter(kAction);
  const ncclResult_t status = real();
  if (visit.outermost() && nccl_group_depth != 0) --nccl_group_depth;
  if (!visit) return status;
  nccl_group_depth == 0 ? visit.GroupEnded(status) : visit.Failed(status);
  visit.Return();
  return status;
};

// Memory and its registration.

template <size_t kResult, size_t kSize>
constexpr auto kAcquire = [](Call& call, auto real, auto... args) {
  NcclVisit visit(call, real.address);
  if (!visit) return real();
  visit.Enter(NcclAction::kOther);
  const ncclResult_t status = real();
  const std::tuple arguments(args...);
  // There is no handle where registration is turned off.
  const uint64_t key = status == ncclSuccess ? KeyOf(*std::get<kResult>(arguments)) : 0;
  if (Recording recording; recording && key != 0) {
    recording.Write(format::Acquire{.call = recording.Id(call),
                                    .stack = StackOf(recording),
                                    .key = {key},
                                    .size = std::get<kSize>(arguments),
                                    .further = 1});
  }
  return Finish(visit, status);
};

template <size_t kHandle>
constexpr auto kRelease = [](Call& call, auto real, auto... args) {
  NcclVisit visit(call, real.address);
  if (!visit) return real();
  RecordHandleRelease(call, KeyOf(std::get<kHandle>(std::tuple(args...))));
  const ncclResult_t status = real();
  visit.Failed(status);
  return status;
};

#define NCCL(name, resource, ...)                                                          \
  constexpr auto& name##_trace = __VA_ARGS__;                                              \
  WRAP(#name, name, 0, format::resource, decltype(&name), name##_trace, ncclInternalError) \
  EXPORT_UNVERSIONED(name)

// clang-format off
NCCL(ncclAllReduce, kNcclCall, kVisit<kOperate<NcclOp::kAllReduce>>)
NCCL(ncclBcast, kNcclCall, kVisit<kOperate<NcclOp::kBroadcast>>)
NCCL(ncclBroadcast, kNcclCall, kVisit<kOperate<NcclOp::kBroadcast>>)
NCCL(ncclReduce, kNcclCall, kVisit<kOperate<NcclOp::kReduce>>)
NCCL(ncclAllGather, kNcclCall, kVisit<kOperate<NcclOp::kAllGather>>)
NCCL(ncclReduceScatter, kNcclCall, kVisit<kOperate<NcclOp::kReduceScatter>>)
NCCL(ncclAlltoAll, kNcclCall, kVisit<kOperate<NcclOp::kAllToAll>>)
NCCL(ncclGather, kNcclCall, kVisit<kOperate<NcclOp::kGather>>)
NCCL(ncclScatter, kNcclCall, kVisit<kOperate<NcclOp::kScatter>>)
NCCL(ncclSend, kNcclCall, kVisit<kOperate<NcclOp::kSend>>)
NCCL(ncclRecv, kNcclCall, kVisit<kOperate<NcclOp::kReceive>>)

NCCL(ncclGetUniqueId, kNcclCall, kVisit<kStep>)
NCCL(ncclCommInitRank, kNcclComm, kVisit<kInitRank>)
NCCL(ncclCommInitRankConfig, kNcclComm, kVisit<kInitRank>)
NCCL(ncclCommInitRankScalable, kNcclComm, kVisit<kInitScalable>)
NCCL(ncclCommInitAll, kNcclComm, kVisit<kInitAll>)
NCCL(ncclCommSplit, kNcclComm, kVisit<kSplit>)
NCCL(ncclCommShrink, kNcclComm, kVisit<kShrink>)
NCCL(ncclCommFinalize, kNcclCall, kVisit<kEnd<NcclAction::kFinalize>>)
NCCL(ncclCommDestroy, kNcclComm, kVisit<kEnd<NcclAction::kDestroy>>)
NCCL(ncclCommAbort, kNcclComm, kVisit<kEnd<NcclAction::kAbort>>)
NCCL(ncclCommGetAsyncError, kNcclCall, kVisit<kPoll>)

NCCL(ncclGroupStart, kNcclCall, kGroupStart)
NCCL(ncclGroupEnd, kNcclCall, kGroupEnd<NcclAction::kGroupEnd>)
NCCL(ncclGroupSimulateEnd, kNcclCall, kGroupEnd<NcclAction::kSimulate>)

NCCL(ncclMemAlloc, kNcclMemory, kAcquire<0, 1>)
NCCL(ncclMemFree, kNcclMemory, kRelease<0>)
NCCL(ncclCommRegister, kNcclRegistration, kAcquire<3, 2>)
NCCL(ncclCommDeregister, kNcclRegistration, kRelease<1>)
NCCL(ncclCommWindowRegister, kNcclRegistration, kAcquire<3, 2>)
NCCL(ncclCommWindowDeregister, kNcclRegistration, kRelease<1>)
// clang-format on

}  // namespace
}  // namespace gputrace::interpose
