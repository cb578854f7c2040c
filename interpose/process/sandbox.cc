#include "interpose/process/sandbox.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <algorithm>
#include <span>

#include "interpose/log/recording.h"
#include "interpose/run/environment.h"
#include "interpose/run/trouble.h"
#include "interpose/signals/bus_action.h"
#include "interpose/system/own_calls.h"
#include "interpose/system/rare_lock.h"

namespace gputrace::interpose {
namespace {

constexpr unsigned kSetStrict = 0;  // SECCOMP_SET_MODE_STRICT
constexpr unsigned kSetFilter = 1;
constexpr uint32_t kActionBits = 0xffff0000;
constexpr uint32_t kLogAndAllow = 0x7ffc0000;  // SECCOMP_RET_LOG

// What a filter's accumulator holds at one of its steps, over all the ways of getting there.
struct Accumulator {
  void Merge(const Accumulator& other) {
    if (state == kUnreached) {
      *this = other;
    } else if (other.state != kKnown || other.value != value) {
      state = kUnknown;
    }
  }

  enum : uint8_t { kUnreached, kKnown, kUnknown } state = kUnreached;
  uint32_t value = 0;
};

constinit const std::atomic<uint32_t> kEnded = format::kAsleep;

std::atomic<bool> sandboxed;
RareLock filter_lock;
constinit std::array<Accumulator, BPF_MAXINSNS> accumulators = {};

// An error is trouble like any other, but an error of 0 is a call that seems to have worked.
bool IsBearable(uint32_t verdict) {
  const uint32_t action = verdict & kActionBits;
  return action == SECCOMP_RET_ALLOW || action == kLogAndAllow ||
         (action == SECCOMP_RET_ERRNO && verdict != action);
}

bool JumpIsTaken(const sock_filter& step, uint32_t value) {
  if (BPF_OP(step.code) == BPF_JEQ) return value == step.k;
  if (BPF_OP(step.code) == BPF_JGT) return value > step.k;
  return BPF_OP(step.code) == BPF_JGE ? value >= step.k : (value & step.k) != 0;
}

Accumulator After(const sock_filter& step, const Accumulator& before, uint32_t call) {
  if (step.code == (BPF_LD | BPF_W | BPF_ABS)) {
    if (step.k == offsetof(seccomp_data, nr)) return {Accumulator::kKnown, call};
    if (step.k == offsetof(seccomp_data, arch)) return {Accumulator::kKnown, kAuditArchitecture};
  }
  if (step.code == (BPF_ALU | BPF_AND | BPF_K)) return {before.state, before.value & step.k};
  return {Accumulator::kUnknown};
}

// Whatever the call's arguments. A filter only jumps forward, so one pass follows every way.
bool Bears(std::span<const sock_filter> filter, uint32_t call) {
  std::fill_n(accumulators.begin(), filter.size(), Accumulator());
  accumulators[0] = {Accumulator::kKnown, 0};
  for (size_t at = 0; at < filter.size(); ++at) {
    const sock_filter& step = filter[at];
    const Accumulator held = accumulators[at];
    const auto go_on = [&](size_t skipped, const Accumulator& with) {
      if (at + 1 + skipped < filter.size()) accumulators[at + 1 + skipped].Merge(with);
    };
    if (held.state == Accumulator::kUnreached) continue;
    if (BPF_CLASS(step.code) == BPF_RET) {
      if (BPF_RVAL(step.code) != BPF_K || !IsBearable(step.k)) return false;
    } else if (BPF_CLASS(step.code) != BPF_JMP) {
      go_on(0, After(step, held, call));
    } else if (BPF_OP(step.code) == BPF_JA) {
      go_on(step.k, held);
    } else {
      const bool known = held.state == Accumulator::kKnown && BPF_SRC(step.code) == BPF_K;
      if (!known || JumpIsTaken(step, held.value)) go_on(step.jt, held);
      if (!known || !JumpIsTaken(step, held.value)) go_on(step.jf, held);
    }
  }
  return true;
}

bool BearsRecording(std::span<const sock_filter> filter) {
  const RareLock::Hold hold(filter_lock);
  return hold.held() &&
         std::ranges::all_of(kOwnCalls, [&](uint32_t call) { return Bears(filter, call); });
}

// From here on the library makes no system call, and hooks only pass their calls on.
void EndImage(format::Stop why, int error) {
  const SignalsBlocked blocked;
  image_stage.store(ImageStage::kOff);
  traced_flag.store(&kEnded);
  attachable = false;
  if (mailbox != nullptr) mailbox->magic.store(0);  // Lets no further attach in.
  Lane::StopLog(why, error);
  Lane::SealIdle();
  // The filter may bind every thread, and some may be in a hook.
  if (BusIsGuarded() && Lane::SeizeAll(0)) StopGuardingBus();
}

void Withdraw() {
  const bool traced = CurrentRole() == Role::kTraced;
  // A vfork child's memory is that of a parent that the filter will not bind.
  if (thread_state.sharing != 0) {
    thread_state.child_is_sandboxed = true;
    return;
  }
  if (sandboxed.exchange(true)) return;
  if (traced) Complain({"recording stopped: the program's seccomp filter forbids what it takes"});
  RemovePreload();
  EndImage(format::Stop::kSandboxed, EPERM);
}

void ExpectFilter(const sock_fprog* filter) {
  const auto readable = [](const void* start, size_t size) {
    return Readable(reinterpret_cast<uintptr_t>(start), size);
  };
  // The kernel refuses what cannot be judged here, which libseccomp uses to probe it.
  if (Sandboxed() || !readable(filter, sizeof *filter)) return;
  const std::span<const sock_filter> steps(filter->filter, filter->len);
  if (steps.empty() || steps.size() > BPF_MAXINSNS || !readable(steps.data(), steps.size_bytes())) {
    return;
  }
  if (!BearsRecording(steps)) Withdraw();
}

}  // namespace

void NoticePrctl(int option, unsigned long mode, const sock_fprog* filter) {
  if (option != PR_SET_SECCOMP) return;
  if (mode == SECCOMP_MODE_STRICT && !Sandboxed()) Withdraw();
  if (mode == SECCOMP_MODE_FILTER) ExpectFilter(filter);
}

void NoticeSeccomp(unsigned operation, unsigned flags, const sock_fprog* filter) {
  if (operation == kSetStrict && flags == 0 && filter == nullptr && !Sandboxed()) Withdraw();
  if (operation == kSetFilter) ExpectFilter(filter);
}

bool Sandboxed() { return sandboxed.load() || thread_state.child_is_sandboxed; }

}  // namespace gputrace::interpose
