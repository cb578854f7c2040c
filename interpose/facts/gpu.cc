#include "interpose/facts/gpu.h"

#include <array>

#include "interpose/facts/process.h"
#include "interpose/facts/refusals.h"
#include "interpose/run/monitor_link.h"
#include "interpose/stack/capture.h"

namespace gputrace::interpose {
namespace {

struct Pool {
  std::atomic<CUmemoryPool> handle;
  std::atomic<uint64_t> device;
  std::atomic<uint64_t> reserved;
  std::atomic<int> askers;  // Threads that may be passing `handle` to the driver.
};

std::array<std::atomic<uint32_t>, 256> described_in;  // An image's generation, for each device.
std::array<Pool, 64> pools;
std::atomic<int> captures;

[[gnu::cold, gnu::noinline]] void DescribeDevice(uint64_t device) {
  const auto facts = AskAboutDevice(device);
  if (Recording recording; recording && facts) {
    recording.Write(format::GpuDevice{device,
                                      {{facts->uuid.bytes, sizeof facts->uuid.bytes}},
                                      facts->capacity,
                                      static_cast<uint64_t>(facts->visible)});
  }
  described_in[device].store(image_generation, std::memory_order_release);
}

// Also defines the device in the trace.
uint64_t Resolve(const GpuRequest& request) {
  const uint64_t device = request.device == kCurrentDevice ? CurrentDevice() : request.device;
  if (device == 0 || device >= described_in.size()) return 0;
  if (described_in[device].load(std::memory_order_acquire) != image_generation)
    DescribeDevice(device);
  return device;
}

std::string_view RuntimeCall() {
  return thread_state.runtime_call == nullptr ? std::string_view() : thread_state.runtime_call;
}

void WritePool(Pool& pool, CUmemoryPool handle, uint64_t reserved) {
  if (pool.reserved.exchange(reserved) == reserved) return;
  if (Recording recording; recording) {
    recording.Write(
        format::GpuPool{pool.device.load(), reinterpret_cast<uintptr_t>(handle), reserved});
  }
}

void Measure(Pool& pool) {
  pool.askers.fetch_add(1);
  CUmemoryPool handle = pool.handle.load();
  const auto reserved = handle == nullptr || Capturing() ? std::nullopt : ReservedBy(handle);
  if (reserved) WritePool(pool, handle, *reserved);
  pool.askers.fetch_sub(1);
}

Pool* FindPool(CUmemoryPool handle) {
  for (Pool& pool : pools) {
    if (pool.handle.load() == handle) return &pool;
  }
  return nullptr;
}

}  // namespace

void RecordGpuAcquire(Call& call, uint64_t key, const GpuRequest& request) {
  if (CurrentRole() != Role::kTraced) return;
  const format::GpuTraits traits = {Resolve(request), request.kind, Capturing()};
  thread_state.driver_key = key;
  if (Recording recording; recording) {
    recording.Write(format::Acquire{.call = recording.Id(call),
                                    .stack = StackOf(recording),
                                    .key = {key},
                                    .traits = traits.Packed(),
                                    .size = request.size,
                                    .name = {RuntimeCall()},
                                    .source = request.source});
  }
}

[[gnu::hot]] [[gnu::flatten]] void RecordTensor(Call& call, uint64_t address, uint64_t size,
                                                uint64_t device) {
  if (CurrentRole() != Role::kTraced) return;
  const format::GpuTraits traits = {Resolve({.device = device}), GpuKind::kPlain, Capturing()};
  if (Recording recording; recording) {
    recording.WriteNext(format::Acquire{.call = recording.Id(call),
                                        .stack = StackOf(recording),
                                        .key = {address},
                                        .traits = traits.Packed(),
                                        .size = size});
  }
}

[[gnu::hot]] [[gnu::flatten]] void RecordTensorRelease(Call& call, uint64_t address) {
  if (Recording recording; recording) {
    NoticeTeardown(recording);
    recording.WriteNext(format::Release{recording.Id(call), {address}});
  }
}

void RecordGpuRefusal(Call& call, int status, const GpuRequest& request) {
  // Exit handlers go on calling a driver that has shut down.
  if (status == CUDA_ERROR_DEINITIALIZED || CurrentRole() != Role::kTraced) return;
  thread_state.driver_refused = true;
  const uint64_t device = request.kind == GpuKind::kHost ? 0 : Resolve(request);
  const format::Refuse refusal = {.error = static_cast<uint32_t>(status),
                                  .size = request.size,
                                  .name = {RuntimeCall()},
                                  .device = device};
  const bool shortage =
      status == CUDA_ERROR_OUT_OF_MEMORY || status == CUDA_ERROR_DEVICE_UNAVAILABLE;
  std::optional<Space> space;
  if (shortage && device != 0) {
    // Pools shrink at any synchronisation, unseen.
    for (Pool& pool : pools) Measure(pool);
    if (!Capturing() && CurrentDevice() == device) space = SpaceOfCurrentDevice();
  }
  Recording recording;
  if (!recording) return;
  if (space) recording.Write(format::GpuSpace{device, space->capacity, space->free_bytes});
  if (shortage) {
    RecordExhaustion(recording, call, refusal);
  } else {
    RecordRefusal(recording, call, refusal);
  }
}

void RecordGpuFailureOnly(Call& call, int status) {
  if (status != CUDA_SUCCESS) [[unlikely]] {
    RecordGpuRefusal(call, status);
  } else if (call.refused.load(std::memory_order_relaxed)) {
    RecordRecovery(call);
  }
}

void BeforeContext() {
  if (CurrentRole() == Role::kTraced) AwaitFirstLookAtCards();
}

void RecordPool(CUmemoryPool handle, uint64_t device) {
  if (Capturing() || CurrentRole() != Role::kTraced) return;
  if (handle == nullptr) handle = CurrentPool(device);
  if (handle == nullptr) return;
  Pool* pool = FindPool(handle);
  for (size_t i = 0; pool == nullptr && i < pools.size(); ++i) {
    CUmemoryPool free = nullptr;
    if (pools[i].handle.compare_exchange_strong(free, handle) || free == handle) pool = &pools[i];
  }
  if (pool == nullptr) return;
  pool->device.store(device);
  Measure(*pool);
}

void RecordTrim(CUmemoryPool handle) {
  if (Pool* pool = FindPool(handle)) Measure(*pool);
}

void ForgetPool(CUmemoryPool handle) {
  Pool* pool = FindPool(handle);
  if (pool == nullptr) return;
  WritePool(*pool, handle, 0);
  pool->handle.store(nullptr);
  // It is about to be destroyed, and a thread that ran out of memory may be asking about it.
  const uint64_t deadline = Now() + kSecond;
  while (pool->askers.load() != 0 && Now() < deadline) Sys(SYS_sched_yield);
}

bool Capturing() { return captures.load(std::memory_order_relaxed) > 0; }

void CountCapture(int change) {
  if (captures.fetch_add(change) + change < 0) captures.store(0);
}

}  // namespace gputrace::interpose
