// Signal actions and masks. The program's SIGBUS action is wrapped on its way to the kernel and
// unwrapped on its way back; all else goes through as it is.
#include <ucontext.h>

#include <csignal>

#include "interpose/facts/process.h"
#include "interpose/hooks/hook.h"
#include "interpose/signals/bus_action.h"
#include "interpose/signals/mapped_access.h"
#include "interpose/stack/python_frames.h"

namespace gputrace::interpose {
namespace {

using Action = struct sigaction;
using SetAction = Hook<int(int, const Action*, Action*)>;

std::atomic<bool> bus_interrupts;  // What siginterrupt last said.

int SetBusAction(SetAction& real, const Action* action, Action* old) {
  Action wrapped = {};
  if (action != nullptr) WrapBusAction(wrapped = *action);
  const int result = real(SIGBUS, action != nullptr ? &wrapped : nullptr, old);
  if (result == 0 && old != nullptr) UnwrapBusAction(*old);
  return result;
}

int SetAnyAction(SetAction& real, int signal, const Action* action, Action* old) {
  if (signal == SIGBUS) return SetBusAction(real, action, old);
  if (kHandlersInheritMark && action != nullptr)
    NoticeHandlerMask(reinterpret_cast<uintptr_t>(action->sa_handler), action->sa_mask.__val[0]);
  return real(signal, action, old);
}

}  // namespace

// CPython restores its signal handlers as the first step of shutting down. That dates the end of
// the program's work better than the releases do, which can come much later. It is also the
// last moment at which its globals can be seen.
HOOK_EVEN_DORMANT(int, sigaction, (int signal, const Action* action, Action* old)) {
  if (!Dormant() && PythonFinalizing()) {
    if (Recording recording; recording && (NoticeTeardown(recording) || signal == SIGINT))
      AwaitLastLook();
  }
  return SetAnyAction(real_sigaction, signal, action, old);
}

HOOK_EVEN_DORMANT(int, __sigaction, (int signal, const Action* action, Action* old)) {
  return SetAnyAction(real___sigaction, signal, action, old);
}

// libc's simpler functions reach its sigaction past the hook. Were they to set SIGBUS, it would be
// unguarded for a moment, so each is done here by the action that it is documented to set.
static sighandler_t SetBusHandler(sighandler_t handler, unsigned flags, bool masked) {
  Action action = {};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  action.sa_mask.__val[0] = masked ? 1UL << (SIGBUS - 1) : 0;
  Action old = {};
  return SetBusAction(real_sigaction, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

#define SIGNAL(name, flags, masked)                                                  \
  HOOK_EVEN_DORMANT(sighandler_t, name, (int number, sighandler_t handler)) {        \
    if (number != SIGBUS || handler == SIG_ERR) return real_##name(number, handler); \
    return SetBusHandler(handler, flags, masked);                                    \
  }
#define BSD_SIGNAL(name) SIGNAL(name, bus_interrupts.load() ? 0 : SA_RESTART, true)
#define SYSTEM_V_SIGNAL(name) SIGNAL(name, SA_RESETHAND | SA_NODEFER | SA_INTERRUPT, false)
BSD_SIGNAL(signal)
BSD_SIGNAL(bsd_signal)
BSD_SIGNAL(ssignal)
SYSTEM_V_SIGNAL(sysv_signal)
SYSTEM_V_SIGNAL(__sysv_signal)

HOOK_EVEN_DORMANT(int, sigignore, (int number)) {
  if (number != SIGBUS) return real_sigignore(number);
  return SetBusHandler(SIG_IGN, 0, false) == SIG_ERR ? -1 : 0;
}

HOOK_EVEN_DORMANT(int, siginterrupt, (int number, int interrupts)) {
  if (number != SIGBUS) return real_siginterrupt(number, interrupts);
  Action action = {};
  if (SetBusAction(real_sigaction, nullptr, &action) != 0) return -1;
  bus_interrupts.store(interrupts != 0);
  action.sa_flags = interrupts != 0 ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
  return SetBusAction(real_sigaction, &action, nullptr);
}

#define SETS_MASK(name)                                                         \
  HOOK(kNoResource, int, name, (int how, const sigset_t* set, sigset_t* old)) { \
    const int result = real_##name(how, set, old);                              \
    if (set != nullptr && how != SIG_UNBLOCK) ForgetSignalState();              \
    return result;                                                              \
  }
SETS_MASK(sigprocmask)
SETS_MASK(pthread_sigmask)

HOOK_EVEN_DORMANT(sighandler_t, sigset, (int number, sighandler_t handler)) {
  if (number != SIGBUS) return real_sigset(number, handler);
  Action old = {};
  if (handler != SIG_HOLD) {
    old.sa_handler = SetBusHandler(handler, 0, false);
  } else if (SetBusAction(real_sigaction, nullptr, &old) != 0) {
    return SIG_ERR;
  }
  const sigset_t bus = {{1UL << (SIGBUS - 1)}};
  sigset_t before = {};
  real_sigprocmask(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, &bus, &before);
  ForgetSignalState();
  return (before.__val[0] & bus.__val[0]) != 0 ? SIG_HOLD : old.sa_handler;
}

// A jump restores the mask that was saved with its target.
#define MAY_SET_MASK(Result, name, parameters, arguments) \
  HOOK(kNoResource, Result, name, parameters) {           \
    ForgetSignalState();                                  \
    return real_##name.real() arguments;                  \
  }
// clang-format off
MAY_SET_MASK(int, sighold, (int number), (number))
MAY_SET_MASK(int, sigblock, (int mask), (mask))
MAY_SET_MASK(int, sigsetmask, (int mask), (mask))
MAY_SET_MASK(int, setcontext, (const ucontext_t* to), (to))
MAY_SET_MASK(int, swapcontext, (ucontext_t* from, const ucontext_t* to), (from, to))
MAY_SET_MASK(void, siglongjmp, (void* to, int value), (to, value))
MAY_SET_MASK(void, longjmp, (void* to, int value), (to, value))
MAY_SET_MASK(void, _longjmp, (void* to, int value), (to, value))
MAY_SET_MASK(void, __longjmp_chk, (void* to, int value), (to, value))
// clang-format on

#if defined(__aarch64__)
// A handler that ends one of these waits runs under the wait's mask, and shares the thread's mark.
#define WAITS_UNDER_MASK(name, parameters, ...)           \
  HOOK(kNoResource, int, name, parameters) {              \
    if (mask == nullptr) return real_##name(__VA_ARGS__); \
    ForgetSignalState();                                  \
    const int result = real_##name(__VA_ARGS__);          \
    ForgetSignalState();                                  \
    return result;                                        \
  }
// clang-format off
WAITS_UNDER_MASK(sigsuspend, (void* mask), mask)
WAITS_UNDER_MASK(ppoll, (void* fds, size_t n, void* time, void* mask), fds, n, time, mask)
WAITS_UNDER_MASK(__ppoll_chk, (void* fds, size_t n, void* time, void* mask, size_t room), fds, n, time, mask, room)
WAITS_UNDER_MASK(pselect, (int n, void* in, void* out, void* odd, void* time, void* mask), n, in, out, odd, time, mask)
WAITS_UNDER_MASK(epoll_pwait, (int fd, void* events, int n, int time, void* mask), fd, events, n, time, mask)
WAITS_UNDER_MASK(epoll_pwait2, (int fd, void* events, int n, void* time, void* mask), fd, events, n, time, mask)
// clang-format on
#endif

}  // namespace gputrace::interpose
