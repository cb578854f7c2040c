// Collectives, sends and receives. Each puts three things on the caller's stream: a host function
// that announces it, a wait for the peers' announcements, and a host function that takes their
// data.
#include <algorithm>
#include <cstring>

#include "tests/simulator/nccl/communicator.h"

namespace gpusim {
namespace {

using Action = std::function<void()>;

size_t ElementBytes(ncclDataType_t type) {
  switch (type) {
    case ncclFloat16:
    case ncclBfloat16:
      return 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
      return 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
      return 8;
    default:
      return 1;
  }
}

template <typename T>
void Reduce(const ncclComm& comm, const Signature& call, int turn, size_t first, void* out) {
  for (size_t i = 0; i < call.count; ++i) {
    T total{};
    for (int peer = 0; peer < comm.size; ++peer) {
      T value;
      memcpy(&value, comm.SeatOf(peer).contributions[turn] + (first + i) * sizeof(T), sizeof(T));
      total = peer == 0                    ? value
              : call.reduction == ncclProd ? total * value
              : call.reduction == ncclMax  ? std::max(total, value)
              : call.reduction == ncclMin  ? std::min(total, value)
                                           : total + value;
    }
    static_cast<T*>(out)[i] = call.reduction == ncclAvg ? total / comm.size : total;
  }
}

// Other types are left as they are, as by any other kernel.
auto ReducerOf(ncclDataType_t type) {
  return type == ncclUint8     ? Reduce<uint8_t>
         : type == ncclInt32   ? Reduce<int32_t>
         : type == ncclInt64   ? Reduce<int64_t>
         : type == ncclFloat32 ? Reduce<float>
         : type == ncclFloat64 ? Reduce<double>
                               : nullptr;
}

size_t ContributionBytes(const ncclComm& comm, const Signature& call) {
  const bool per_peer = call.kind == Signature::kReduceScatter ||
                        call.kind == Signature::kAllToAll || call.kind == Signature::kScatter;
  return call.count * ElementBytes(call.type) * (per_peer ? comm.size : 1);
}

// The last rank to arrive releases all, unless they disagree: then all of them hang.
void Arrive(ncclComm& comm, const Signature& call, const void* input) {
  Seat& seat = comm.SeatOf(comm.rank);
  seat.released = 0;
  if (comm.aborted) {
    seat.released = 1;
    return;
  }
  seat.signature = call;
  const size_t bytes = ContributionBytes(comm, call);
  const bool from_root = call.kind == Signature::kBroadcast || call.kind == Signature::kScatter;
  const bool contributes = !from_root || call.root == comm.rank;
  if (contributes && bytes <= kMaxMessage) {
    memcpy(seat.contributions[comm.collectives_run % 2], input, bytes);
  }
  if (++comm.meeting->stream_arrivals % comm.size != 0) return;
  for (int peer = 0; peer < comm.size; ++peer) {
    if (comm.SeatOf(peer).signature != call) return;
  }
  for (int peer = 0; peer < comm.size; ++peer) comm.SeatOf(peer).released = 1;
}

void Collect(ncclComm& comm, const Signature& call, void* output) {
  const int turn = comm.collectives_run++ % 2;
  if (comm.aborted || ContributionBytes(comm, call) > kMaxMessage) return;
  const size_t bytes = call.count * ElementBytes(call.type);
  if (call.kind == Signature::kGather && call.root != comm.rank) return;
  if (call.kind == Signature::kBroadcast || call.kind == Signature::kScatter) {
    const size_t offset = call.kind == Signature::kScatter ? comm.rank * bytes : 0;
    memcpy(output, comm.SeatOf(call.root).contributions[turn] + offset, bytes);
  } else if (call.kind == Signature::kAllGather || call.kind == Signature::kAllToAll ||
             call.kind == Signature::kGather) {
    const size_t offset = call.kind == Signature::kAllToAll ? comm.rank * bytes : 0;
    for (int peer = 0; peer < comm.size; ++peer) {
      memcpy(static_cast<char*>(output) + peer * bytes,
             comm.SeatOf(peer).contributions[turn] + offset, bytes);
    }
  } else if (call.kind != Signature::kReduce || call.root == comm.rank) {
    const size_t first = call.kind == Signature::kReduceScatter ? comm.rank * call.count : 0;
    if (const auto reduce = ReducerOf(call.type)) reduce(comm, call, turn, first, output);
  }
}

bool Capturing(CUstream stream) {
  auto status = CU_STREAM_CAPTURE_STATUS_NONE;
  Driver().cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// A captured action is never freed, because its graph may run at any time.
CUresult RunOnStream(CUstream stream, Action action) {
  const CUhostFn run = [](void* data) { (*static_cast<Action*>(data))(); };
  const CUhostFn run_once = [](void* data) { (*std::unique_ptr<Action>((Action*)data))(); };
  return Driver().cuLaunchHostFunc(stream, Capturing(stream) ? run : run_once,
                                   new Action(std::move(action)));
}

ncclResult_t Announce(const ncclComm& comm, CUstream stream, Action action) {
  GPUSIM_TRY_CUDA(EnsureContext());
  if (!Capturing(stream)) {
    GPUSIM_TRY_CUDA(Driver().cuStreamWaitEvent(stream, comm.last_operation, 0));
  }
  GPUSIM_TRY_CUDA(LaunchKernel(stream));
  return FromCuda(RunOnStream(stream, std::move(action)));
}

ncclResult_t Complete(const ncclComm& comm, CUstream stream, const std::atomic<uint32_t>& counter,
                      uint32_t goal, Action action) {
  GPUSIM_TRY_CUDA(Driver().cuStreamWaitValue32(stream, reinterpret_cast<CUdeviceptr>(&counter),
                                               goal, CU_STREAM_WAIT_VALUE_GEQ));
  GPUSIM_TRY_CUDA(RunOnStream(stream, std::move(action)));
  if (Capturing(stream)) return ncclSuccess;
  return FromCuda(Driver().cuEventRecord(comm.last_operation, stream));
}

ncclResult_t Check(ncclComm_t comm, ncclDataType_t type, int peer) {
  if (!comm || type >= ncclNumTypes || peer < 0 || peer >= comm->size) {
    return Fail(ncclInvalidArgument, "invalid communicator, type or rank");
  }
  if (comm->state == ncclInProgress) return Fail(ncclInvalidArgument, "communicator is not ready");
  return comm->state;
}

ncclResult_t Collective(ncclComm_t handle, const Signature& call, const void* input, void* output,
                        CUstream stream) {
  GPUSIM_TRY(Check(handle, call.type, call.root));
  if (call.count == 0) return ncclSuccess;  // An empty send or receive is not dropped like this.
  return Submit({}, [=, comm = handle->self] {
    GPUSIM_TRY(Announce(*comm, stream, [=] { Arrive(*comm, call, input); }));
    return Complete(*comm, stream, comm->SeatOf(comm->rank).released, 1,
                    [=] { Collect(*comm, call, output); });
  });
}

// `announce` and `take` run on the stream, before and after `counter` reaches `number`.
ncclResult_t Exchange(const std::shared_ptr<ncclComm>& comm, CUstream stream,
                      const std::atomic<uint32_t>& counter, uint32_t number, const Action& announce,
                      const Action& take) {
  if (Capturing(stream)) Die("sends and receives in graphs are not implemented");
  const auto unless_aborted = [comm](const Action& action) {
    return [=] {
      if (!comm->aborted) action();
    };
  };
  return Submit(
      [=] { return Announce(*comm, stream, unless_aborted(announce)); },
      [=, &counter] { return Complete(*comm, stream, counter, number, unless_aborted(take)); });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kAllReduce, count, type, reduction}, input, output, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kReduce, count, type, reduction, root}, input, output,
                    stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kReduceScatter, count, type, reduction}, input, output,
                    stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kBroadcast, count, type, ncclSum, root}, input, output,
                    stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kBroadcast, count, type, ncclSum, root}, buffer, buffer,
                    stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kAllGather, count, type}, input, output, stream);
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kAllToAll, count, type}, input, output, stream);
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kGather, count, type, ncclSum, root}, input, output, stream);
}

ncclResult_t ncclScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  return Collective(comm, {Signature::kScatter, count, type, ncclSum, root}, input, output, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  GPUSIM_TRY(Check(comm, type, peer));
  const uint32_t number = ++comm->sends[peer];
  const size_t bytes = count * ElementBytes(type);
  const auto post = [=] {
    if (bytes <= kMaxMessage) memcpy(comm->Mail(comm->rank, peer, number), input, bytes);
    ++comm->SeatOf(peer).sends_from[comm->rank];
  };
  return Exchange(comm->self, stream, comm->SeatOf(comm->rank).receives_at[peer], number, post,
                  [] {});
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  GPUSIM_ENTER_NCCL();
  GPUSIM_TRY(Check(comm, type, peer));
  const uint32_t number = ++comm->receives[peer];
  const size_t bytes = count * ElementBytes(type);
  const auto post = [=] { ++comm->SeatOf(peer).receives_at[comm->rank]; };
  const auto take = [=] {
    if (bytes <= kMaxMessage) memcpy(output, comm->Mail(peer, comm->rank, number), bytes);
  };
  return Exchange(comm->self, stream, comm->SeatOf(comm->rank).sends_from[peer], number, post,
                  take);
}

}  // extern "C"
}  // namespace gpusim
