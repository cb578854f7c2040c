#include "interpose/facts/nccl.h"

#include <linux/futex.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

#include "interpose/facts/gpu.h"
#include "interpose/facts/process.h"
#include "interpose/loader/modules.h"
#include "interpose/loader/symbols.h"
#include "interpose/stack/capture.h"

namespace gputrace::interpose {

constinit thread_local uint32_t nccl_group_depth = 0;

namespace {

constexpr size_t kMessageSize = 400;

constinit thread_local bool inside_nccl = false;
// The communicators that the thread's open group has calls on, which fail with it.
constinit thread_local std::array<ncclComm_t, 8> group_comms = {};

std::atomic<uint64_t> last_number;

uint64_t AddressOf(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

// An init whose outcome or handle is not known yet, or a communicator whose error has been
// recorded. Any other communicator takes no room here.
//
// A split or a shrink of a parent that does not block returns ncclSuccess at once. NCCL's own
// thread stores the handle later, and the program may free that place as soon as it has. So the
// child is recognised when a call first names a handle that is not known.
struct Unsettled {
  enum Phase : uint8_t { kFree, kTaken, kGrouped, kRunning, kBroken };

  std::atomic<Phase> phase;
  std::atomic<ncclComm_t> comm;
  std::atomic<uint32_t> generation;
  uint32_t tid;
  uint32_t stack;
  uint64_t number;
  ncclComm_t* out;    // Null once it is known to be no use.
  ncclComm_t hint;    // The handle, if seen: at `out` in the call, or as another init reused that.
  ncclComm_t parent;  // Until it has told how the init went.
  Call* call;
  ncclResult_t status;
};

constinit std::array<Unsettled, 256> unsettled = {};
std::atomic<int> unsettled_count;

// The handles of the communicators that are alive.
class KnownHandles {
 public:
  bool Has(ncclComm_t comm) const {
    return std::any_of(handles_.begin(), handles_.begin() + used_.load(),
                       [&](const auto& handle) { return handle.load() == comm; });
  }

  void Add(ncclComm_t comm) {
    if (Has(comm)) return;
    for (size_t at = 0; at < handles_.size(); ++at) {
      ncclComm_t none = nullptr;
      if (!handles_[at].compare_exchange_strong(none, comm)) continue;
      for (size_t used = used_.load(); used <= at && !used_.compare_exchange_weak(used, at + 1);) {
      }
      return;
    }
    overflowed_ = true;
  }

  void Remove(ncclComm_t comm) {
    for (size_t at = 0; at < used_.load(); ++at) {
      ncclComm_t expected = comm;
      handles_[at].compare_exchange_strong(expected, nullptr);
    }
  }

  // An attached process may have made some before.
  bool complete() const { return !overflowed_ && !attachable; }

 private:
  std::array<std::atomic<ncclComm_t>, 1024> handles_ = {};
  std::atomic<size_t> used_ = 0;
  std::atomic<bool> overflowed_ = false;
};

constinit KnownHandles known_handles;

Unsettled* Take() {
  for (Unsettled& entry : unsettled) {
    auto free = Unsettled::kFree;
    if (!entry.phase.compare_exchange_strong(free, Unsettled::kTaken)) continue;
    unsettled_count.fetch_add(1);
    entry.comm = nullptr;
    entry.generation = image_generation;
    return &entry;
  }
  return nullptr;
}

// Takes the entry if it is in `phase`. A watchdog's thread may have it for a moment, and a handle
// that is missed then is taken for another's. A fork can leave one taken for good.
bool Claim(Unsettled& entry, Unsettled::Phase phase) {
  constexpr int kMostTries = 100;
  for (int tries = 0; tries < kMostTries; ++tries) {
    auto seen = entry.phase.load();
    if (seen == phase && entry.phase.compare_exchange_strong(seen, Unsettled::kTaken)) return true;
    if (seen != Unsettled::kTaken || entry.generation != image_generation) return false;
    Sys(SYS_sched_yield);
  }
  return false;
}

// Gives `visit` each entry in `phase` that is of `comm`, or has no handle yet. It returns the next
// phase. With no `comm`, every entry.
void Revisit(Unsettled::Phase phase, ncclComm_t comm, auto visit) {
  if (unsettled_count.load(std::memory_order_relaxed) == 0) return;
  for (Unsettled& entry : unsettled) {
    ncclComm_t known = entry.comm.load();
    if ((comm != nullptr && known != nullptr && known != comm) || !Claim(entry, phase)) continue;
    const Unsettled::Phase next =
        entry.generation == image_generation ? visit(entry) : Unsettled::kFree;
    if (next == Unsettled::kFree) unsettled_count.fetch_sub(1);
    entry.phase.store(next);
  }
}

// The place may be gone, so it is never read. The kernel can compare it without a fault, and wakes
// nobody.
bool Holds(ncclComm_t* place, ncclComm_t comm) {
  const auto words = std::bit_cast<std::array<uint32_t, 2>>(comm);
  for (size_t i = 0; i < words.size(); ++i) {
    const uintptr_t word = AddressOf(place) + i * sizeof(uint32_t);
    if (Sys(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, word, words[i]) < 0) return false;
  }
  return true;
}

// A function of the same copy of NCCL as `real`, or null.
template <typename Pointer>
Pointer Beside(void* real, const char* name) {
  const ErrnoKept errno_kept;
  const Module* module = FindModule(AddressOf(real));
  return reinterpret_cast<Pointer>(module != nullptr ? FindInModule(name, module->bias) : nullptr);
}

// NCCL warns of a question to a communicator that is not ready, so ask only one that is.
bool Ask(void* real, const char* name, ncclComm_t comm, int& answer) {
  const ErrnoKept errno_kept;
  const auto question = Beside<decltype(&ncclCommCount)>(real, name);
  return question != nullptr && question(comm, &answer) == ncclSuccess;
}

bool IsReady(void* real, ncclComm_t comm) {
  const ErrnoKept errno_kept;
  const auto poll = Beside<decltype(&ncclCommGetAsyncError)>(real, "ncclCommGetAsyncError");
  ncclResult_t status = ncclInProgress;
  return poll != nullptr && poll(comm, &status) == ncclSuccess && status == ncclSuccess;
}

// Records what has become of an init. `comm` is its handle, if it has one by now.
Unsettled::Phase Settle(Unsettled& init, ncclComm_t comm, ncclResult_t status, void* real) {
  format::NcclState state = {init.number, {AddressOf(comm)}, static_cast<uint32_t>(status)};
  int size = 0;
  int rank = 0;
  int device = 0;
  if (status == ncclSuccess && comm != nullptr && Ask(real, "ncclCommCount", comm, size) &&
      Ask(real, "ncclCommUserRank", comm, rank) && Ask(real, "ncclCommCuDevice", comm, device)) {
    state.size = size;
    state.rank = rank;
    state.device = DeviceOf(device);
  }
  const bool first = comm != nullptr && init.comm.exchange(comm) == nullptr;
  if (first) known_handles.Add(comm);
  if (Recording recording; recording) {
    recording.Write(state);
    if (first) {
      recording.Write(format::Acquire{
          .call = recording.Id(*init.call), .stack = init.stack, .key = state.comm, .further = 1});
    }
  }
  return status == ncclInProgress ? Unsettled::kRunning : Unsettled::kFree;
}

bool IsFailure(ncclResult_t status) { return status != ncclSuccess && status != ncclInProgress; }

// Records an init as its call, or its group, returns. `comm` is what NCCL has stored by then.
Unsettled::Phase SettleAtReturn(Unsettled& init, ncclComm_t comm, ncclResult_t status, void* real) {
  if (IsFailure(status)) return Settle(init, nullptr, status, real);
  return Settle(init, comm, comm == nullptr ? ncclInProgress : status, real);
}

// From 2.14 an init by id stores its handle at once, even in a group. Earlier ones do at its end.
bool StoresAtOnce(void* real) { return Beside<void*>(real, "ncclCommInitRankConfig") != nullptr; }

// The number of the init that made `comm`, a handle that is not known; 0 if that cannot be told.
uint64_t MakerOf(ncclComm_t comm) {
  const auto only = [](auto fits) {
    uint64_t number = 0;
    int count = 0;
    Revisit(Unsettled::kRunning, nullptr, [&](Unsettled& init) {
      if (init.comm.load() == nullptr && fits(init))
        std::tie(number, count) = std::pair(init.number, count + 1);
      return Unsettled::kRunning;
    });
    return count == 1 ? number : 0;
  };
  const uint64_t sole = known_handles.complete() ? only([](const Unsettled&) { return true; }) : 0;
  return sole != 0 ? sole : only([&](const Unsettled& init) {
    return init.out != nullptr ? Holds(init.out, comm) : init.hint == comm;
  });
}

}  // namespace

uint64_t ReserveNcclNumbers(uint64_t count) { return last_number.fetch_add(count) + 1; }

NcclVisit::NcclVisit(Call& call, void* real)
    : call_(call),
      real_(real),
      outermost_(!std::exchange(inside_nccl, true)),
      traced_(outermost_ && CurrentRole() == Role::kTraced) {}

NcclVisit::~NcclVisit() {
  if (outermost_) inside_nccl = false;
}

// Its first use may be the first that is seen of a communicator.
void NcclVisit::Recognise(ncclComm_t comm, bool may_ask) {
  if (comm == nullptr || unsettled_count.load(std::memory_order_relaxed) == 0) return;
  const uint64_t maker = known_handles.Has(comm) ? 0 : MakerOf(comm);
  Revisit(Unsettled::kRunning, comm, [&](Unsettled& init) {
    const bool known = init.comm.load() == comm;
    if (!known && (init.number != maker || known_handles.Has(comm))) return Unsettled::kRunning;
    if (may_ask && IsReady(real_, comm)) return Settle(init, comm, ncclSuccess, real_);
    return known ? Unsettled::kRunning : Settle(init, comm, ncclInProgress, real_);
  });
}

void NcclVisit::Enter(format::NcclOperation operation, ncclComm_t comm, cudaStream_t stream) {
  Recognise(comm, true);
  operation.comm = {AddressOf(comm)};
  operation.stream = {AddressOf(stream)};
  operation.captured = Capturing() && IsCaptured(stream) ? 1 : 0;
  for (size_t i = 0; nccl_group_depth != 0 && i < group_comms.size(); ++i) {
    if (group_comms[i] == nullptr) group_comms[i] = comm;
    if (group_comms[i] == comm) break;
  }
  if (Recording recording; recording) {
    operation.call = recording.Id(call_);
    operation.stack = StackOf(recording);
    recording.Write(operation);
  }
}

void NcclVisit::Enter(format::NcclAction action, ncclComm_t comm) {
  using enum format::NcclAction;
  Recognise(comm, false);
  const bool releases = comm != nullptr && (action == kDestroy || action == kAbort);
  if (releases) {
    const auto forget = [&](auto phase) {
      Revisit(phase, comm,
              [&](Unsettled& entry) { return entry.comm == comm ? Unsettled::kFree : phase; });
    };
    forget(Unsettled::kRunning);
    forget(Unsettled::kBroken);
    known_handles.Remove(comm);
  }
  if (Recording recording; recording) {
    if (releases) NoticeTeardown(recording);
    // A group's calls have their own stacks, and there are two of these around nearly every one.
    const bool bare = action == kGroupStart || action == kGroupEnd;
    recording.Write(format::NcclStep{
        recording.Id(call_), bare ? 0 : StackOf(recording), action, {AddressOf(comm)}});
    if (releases) recording.Write(format::Release{recording.Id(call_), {AddressOf(comm)}});
  }
}

uint64_t NcclVisit::Enter(format::NcclInit init, ncclComm_t parent) {
  Recognise(parent, true);
  if (parent != nullptr) known_handles.Add(parent);
  if (init.number == 0) init.number = ReserveNcclNumbers(1);
  init.parent = {AddressOf(parent)};
  if (Recording recording; recording) {
    init.call = recording.Id(call_);
    init.stack = stack_ = StackOf(recording);
    recording.Write(init);
  }
  return init.number;
}

void NcclVisit::Reuse(ncclComm_t* out) {
  Revisit(Unsettled::kRunning, nullptr, [&](Unsettled& init) {
    if (out == nullptr || init.out != out || init.comm.load() != nullptr)
      return Unsettled::kRunning;
    // The place is alive, as an argument of this call, but anything may have been there since.
    init.hint = __atomic_load_n(out, __ATOMIC_RELAXED);
    init.out = nullptr;
    return Unsettled::kRunning;
  });
}

void NcclVisit::RecordError(ncclResult_t status, ncclComm_t comm, bool asynchronous) {
  const ErrnoKept errno_kept;
  const auto last_error = Beside<decltype(&ncclGetLastError)>(real_, "ncclGetLastError");
  const char* message = last_error != nullptr ? last_error(nullptr) : nullptr;
  if (message == nullptr) message = "";
  if (Recording recording; recording) {
    recording.Write(format::NcclError{recording.Id(call_),
                                      StackOf(recording),
                                      static_cast<uint32_t>(status),
                                      {AddressOf(comm)},
                                      asynchronous,
                                      {message, strnlen(message, kMessageSize)}});
  }
}

void NcclVisit::Failed(ncclResult_t status, ncclComm_t comm) {
  if (IsFailure(status)) RecordError(status, comm, false);
}

void NcclVisit::Began(uint64_t number, ncclComm_t* out, ncclResult_t status, ncclComm_t parent) {
  if (out == nullptr && !IsFailure(status)) return;
  const bool grouped = nccl_group_depth != 0 && !IsFailure(status);
  Unsettled untracked = {};
  Unsettled* tracked = grouped || status == ncclInProgress || parent != nullptr ? Take() : nullptr;
  Unsettled& init = tracked != nullptr ? *tracked : untracked;
  init.tid = thread_state.tid;
  init.stack = stack_;
  init.number = number;
  init.parent = parent;
  init.call = &call_;
  const bool stored =
      !IsFailure(status) && (!grouped || (parent == nullptr && StoresAtOnce(real_)));
  init.hint = stored ? __atomic_load_n(out, __ATOMIC_ACQUIRE) : nullptr;
  init.out = init.hint == nullptr ? out : nullptr;
  if (grouped && tracked != nullptr) return init.phase.store(Unsettled::kGrouped);
  const auto next = SettleAtReturn(init, init.hint, grouped ? ncclInProgress : status, real_);
  if (tracked != nullptr && next == Unsettled::kFree) unsettled_count.fetch_sub(1);
  init.phase.store(next);
}

// An `out` that is left is one that NCCL had yet to write to when this call began, so it is alive.
void NcclVisit::GroupEnded(ncclResult_t status) {
  const auto comms = std::exchange(group_comms, {});
  if (comms[0] == nullptr) Failed(status);
  for (ncclComm_t comm : comms) {
    if (comm != nullptr) Failed(status, comm);
  }
  Revisit(Unsettled::kGrouped, nullptr, [&](Unsettled& init) {
    if (init.tid != thread_state.tid) return Unsettled::kGrouped;
    const bool stored = init.out != nullptr && !IsFailure(status);
    return SettleAtReturn(init, stored ? __atomic_load_n(init.out, __ATOMIC_ACQUIRE) : init.hint,
                          status, real_);
  });
}

void NcclVisit::Return() {
  if (Recording recording; recording) recording.Write(format::NcclReturn{});
}

void NcclVisit::Polled(ncclComm_t comm, ncclResult_t status) {
  if (status == ncclInProgress) return;
  Recognise(comm, status == ncclSuccess);
  if (IsFailure(status)) RecordNewError(comm, status);
  // A parent is in progress for as long as its children are. An error may be its own: a shrink is
  // how a job gets away from one.
  Revisit(Unsettled::kRunning, nullptr, [&](Unsettled& init) {
    if (init.comm == comm && IsFailure(status)) return Settle(init, comm, status, real_);
    if (init.parent != comm) return Unsettled::kRunning;
    init.parent = nullptr;
    if (IsFailure(status)) return Unsettled::kRunning;
    Settle(init, init.comm, status, real_);
    return init.comm == nullptr ? Unsettled::kRunning : Unsettled::kFree;
  });
}

void NcclVisit::RecordNewError(ncclComm_t comm, ncclResult_t status) {
  bool known = false;
  Revisit(Unsettled::kBroken, comm, [&](Unsettled& entry) {
    known |= entry.status == status;
    return Unsettled::kBroken;
  });
  Unsettled* entry = known ? nullptr : Take();
  if (entry == nullptr) return;
  entry->comm = comm;
  entry->status = status;
  entry->phase = Unsettled::kBroken;
  RecordError(status, comm, true);
}

}  // namespace gputrace::interpose
