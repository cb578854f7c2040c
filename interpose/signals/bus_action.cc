#include "interpose/signals/bus_action.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "interpose/arch/trampolines.h"
#include "interpose/signals/mapped_access.h"
#include "interpose/signals/mend.h"
#include "interpose/state/thread.h"
#include "interpose/system/clock.h"
#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

constexpr uintptr_t kDefault = 0;              // SIG_DFL
constexpr uintptr_t kIgnore = 1;               // SIG_IGN
constexpr uint32_t kHasRestorer = 0x04000000;  // SA_RESTORER
constexpr size_t kSlots = 32;
// `system` lasts as long as its command, but has started that well before this.
constexpr uint64_t kLongestStart = kSecond;

struct Slot {
  std::atomic<uintptr_t> handler;
  std::atomic<uint32_t> changed_flags;
  std::atomic<bool> filled;
};

constinit std::array<Slot, kSlots> slots = {};
std::atomic<size_t> slots_taken;
std::atomic<bool> bus_guarded;
std::atomic<int> programs_starting;
std::atomic<uint64_t> last_program_start;

Handler Dispatch(size_t slot, siginfo_t* info, void* context);

// The program's handler is jumped to, and so finds the stack as the kernel left it.
template <size_t kSlot>
void Entry(int signal, siginfo_t* info, void* context) {
  if (const Handler handler = Dispatch(kSlot, info, context)) handler(signal, info, context);
}

constexpr auto kEntries = []<size_t... kSlot>(std::index_sequence<kSlot...>) {
  return std::array<Handler, kSlots>{Entry<kSlot>...};
}(std::make_index_sequence<kSlots>());

// kSlots for a handler that is no entry.
size_t SlotOf(uintptr_t handler) {
  return std::ranges::find(kEntries, reinterpret_cast<Handler>(handler)) - kEntries.begin();
}

KernelAction Exchange(const KernelAction* action) {
  KernelAction old;
  Sys(SYS_rt_sigaction, SIGBUS, action, &old, kKernelSigsetSize);
  return old;
}

// Puts `change(action)` in the place of the action in force, without losing one that another
// thread sets meanwhile.
void ChangeAction(auto change) {
  KernelAction held = Exchange(nullptr);
  for (KernelAction wanted = held;;) {
    change(wanted);
    if (wanted == held) return;
    const KernelAction found = Exchange(&wanted);
    if (found == held) return;
    held = std::exchange(wanted, found);
  }
}

size_t SlotFor(uintptr_t handler, uint32_t changed_flags) {
  for (size_t i = 0; i < kSlots; ++i) {
    if (slots[i].filled.load() && slots[i].handler.load() == handler &&
        slots[i].changed_flags.load() == changed_flags) {
      return i;
    }
  }
  size_t i = slots_taken.fetch_add(1) % kSlots;
  if (slots[i].filled.load() && i == SlotOf(Exchange(nullptr).handler)) {
    i = slots_taken.fetch_add(1) % kSlots;
  }
  slots[i].filled.store(false);
  slots[i].handler.store(handler);
  slots[i].changed_flags.store(changed_flags);
  slots[i].filled.store(true);
  return i;
}

// The kernel would reset a one-shot action at our faults too, so Dispatch does that.
void Wrap(KernelAction& action, uint32_t added_flags) {
  if (!bus_guarded.load() || SlotOf(action.handler) != kSlots) return;
  added_flags |= SA_SIGINFO | (action.handler <= kIgnore ? SA_ONSTACK | SA_RESTART : 0);
  const auto changed =
      static_cast<uint32_t>((~action.flags & added_flags) | (action.flags & SA_RESETHAND));
  action.handler = reinterpret_cast<uintptr_t>(kEntries[SlotFor(action.handler, changed)]);
  action.flags ^= changed;
  if ((changed & kHasRestorer) != 0) {
    action.restorer = reinterpret_cast<uintptr_t>(&gputrace_signal_return);
  }
}

void AsKernelAction(struct sigaction& action, auto change) {
  KernelAction own = {reinterpret_cast<uintptr_t>(action.sa_handler),
                      static_cast<uint32_t>(action.sa_flags),
                      reinterpret_cast<uintptr_t>(action.sa_restorer)};
  change(own);
  action.sa_handler = reinterpret_cast<sighandler_t>(own.handler);
  action.sa_flags = static_cast<int>(own.flags);
  action.sa_restorer = reinterpret_cast<void (*)()>(own.restorer);
}

// The signal comes again when the handler returns, so a core has its true cause and registers.
void TakeDefaultAction(const siginfo_t& info, ucontext_t& interrupted) {
  const uint64_t all = ~uint64_t{0};
  Sys(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, kKernelSigsetSize);
  const KernelAction plain = {.handler = kDefault};
  Exchange(&plain);
  // It may have been open only for the length of a sigsuspend.
  interrupted.uc_sigmask.__val[0] &= ~(1UL << (SIGBUS - 1));
  const long process = Sys(SYS_getpid);
  const long thread = Sys(SYS_gettid);
  if (Sys(SYS_rt_tgsigqueueinfo, process, thread, SIGBUS, &info) != 0) {
    Sys(SYS_tgkill, process, thread, SIGBUS);
  }
}

void ResetOneShot(size_t slot) {
  ChangeAction([&](KernelAction& action) {
    if (SlotOf(action.handler) != slot) return;
    UnwrapBusAction(action);
    action.handler = kDefault;
    WrapBusAction(action);
  });
}

// Returns the program's handler, if that is to run. Someone who calls an entry may pass it nulls.
Handler Dispatch(size_t slot, siginfo_t* info, void* context) {
  const uintptr_t handler = slots[slot].handler.load();
  if (handler > kIgnore) MarkContext(false);
  if (info == nullptr || context == nullptr) {
    return handler > kIgnore ? reinterpret_cast<Handler>(handler) : nullptr;
  }
  auto& interrupted = *static_cast<ucontext_t*>(context);
  const bool fault = info->si_code > 0 && info->si_code != BUS_MCEERR_AO;
  if (fault ? MendOwnMapping(reinterpret_cast<uintptr_t>(info->si_addr))
            : PutOffIfInAccess(*info, interrupted)) {
    return nullptr;
  }
  if (handler > kIgnore) {
    if ((slots[slot].changed_flags.load() & SA_RESETHAND) != 0) ResetOneShot(slot);
    return reinterpret_cast<Handler>(handler);
  }
  // A fault cannot be ignored. Pid 1 gets no other signal that it has no handler for.
  if (fault || (handler == kDefault && Sys(SYS_getpid) != 1)) TakeDefaultAction(*info, interrupted);
  return nullptr;
}

}  // namespace

void GuardBus() {
  bus_guarded.store(true);
  programs_starting.store(0);  // They may be threads of the process that this was forked from.
  KeepBusGuarded();
  for (int signal = 1; kHandlersInheritMark && signal < NSIG; ++signal) {
    KernelAction action;
    Sys(SYS_rt_sigaction, signal, nullptr, &action, kKernelSigsetSize);
    if (signal != SIGBUS) NoticeHandlerMask(action.handler, action.mask);
  }
}

void NoticeHandlerMask(uintptr_t handler, uint64_t mask) {
  if (handler > kIgnore && (mask >> (SIGBUS - 1) & 1) != 0) ExpectBlockingHandler();
}

void StopGuardingBus() {
  if (bus_guarded.exchange(false)) ChangeAction([](KernelAction& held) { UnwrapBusAction(held); });
}

bool BusIsGuarded() { return bus_guarded.load(); }

void KeepBusGuarded() {
  ChangeAction([](KernelAction& action) {
    const bool starting = programs_starting.load() > 0 || thread_state.sharing != 0;
    const bool being_inherited =
        action.handler == kIgnore && starting && Now() < last_program_start.load() + kLongestStart;
    if (!being_inherited) WrapBusAction(action);
  });
}

void WrapBusAction(KernelAction& action) { Wrap(action, kHasRestorer); }

// libc adds a restorer of its own.
void WrapBusAction(struct sigaction& action) {
  AsKernelAction(action, [](KernelAction& own) { Wrap(own, 0); });
}

void UnwrapBusAction(KernelAction& action) {
  const size_t slot = SlotOf(action.handler);
  if (slot == kSlots) return;
  const uint32_t changed = slots[slot].changed_flags.load();
  action.handler = slots[slot].handler.load();
  action.flags ^= changed;
  if ((changed & kHasRestorer) != 0) action.restorer = 0;
}

void UnwrapBusAction(struct sigaction& action) {
  AsKernelAction(action, [](KernelAction& own) { UnwrapBusAction(own); });
}

StartingProgram::StartingProgram() {
  if (!bus_guarded.load() || thread_state.child_is_sandboxed) return;
  KernelAction action = Exchange(nullptr);
  UnwrapBusAction(action);
  unwrapped_ = action.handler == kIgnore;
  if (!unwrapped_) return;
  counted_ = thread_state.sharing == 0;  // A vfork child has no other threads, and may not return.
  last_program_start.store(Now());
  if (counted_) programs_starting.fetch_add(1);
  ChangeAction([](KernelAction& held) { UnwrapBusAction(held); });
}

StartingProgram::~StartingProgram() {
  if (counted_) programs_starting.fetch_sub(1);
  if (unwrapped_) KeepBusGuarded();
}

}  // namespace gputrace::interpose
