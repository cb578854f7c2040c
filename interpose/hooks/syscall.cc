// syscall(), through which programs reach what their glibc has no wrapper for.
#include <fcntl.h>

#include <array>
#include <cstdarg>

#include "interpose/facts/fds.h"
#include "interpose/facts/locks.h"
#include "interpose/facts/mappings.h"
#include "interpose/facts/process.h"
#include "interpose/hooks/hook.h"
#include "interpose/process/sandbox.h"
#include "interpose/signals/bus_action.h"
#include "trace_format/limited.h"

namespace gputrace::interpose {
namespace {

// An argument, which becomes whatever type it is used as.
struct Word {
  template <typename T>
  operator T() const {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(value);
    } else {
      return static_cast<T>(value);
    }
  }
  long value;
};

// The first field of struct open_how.
int FlagsOfOpenHow(long result, const uint64_t* how) {
  return result < 0 ? 0 : static_cast<int>(*how);
}

// The kernel is left to refuse what is malformed.
long SetBusAction(const std::array<Word, 6>& a, auto real) {
  const KernelAction* action = a[1];
  KernelAction* old = a[2];
  KernelAction wrapped;
  if (action != nullptr && Readable(a[1], sizeof *action)) {
    WrapBusAction(wrapped = *action);
    action = &wrapped;
  }
  const long result = real(action);
  if (result == 0 && old != nullptr) UnwrapBusAction(*old);
  return result;
}

}  // namespace

#define TRACED(name, resource, ...)                             \
  case SYS_##name: {                                            \
    static constinit Call call("syscall(" #name ")", resource); \
    __VA_ARGS__;                                                \
  }
#define TRACED_FD(name, type) TRACED(name, kFd, return RecordNewFd(call, real(), FdType::type))

HOOK_EVEN_DORMANT(long, syscall, (long number, ...)) {
  va_list rest;
  va_start(rest, number);
  std::array<Word, 6> a = {};
  for (Word& word : a) word.value = va_arg(rest, long);
  va_end(rest);
  const auto real = [&] {
    return real_syscall(number, a[0].value, a[1].value, a[2].value, a[3].value, a[4].value,
                        a[5].value);
  };
  // What keeps the program from harm holds in a dormant image too.
  if (number == SYS_prctl) NoticePrctl(a[0], a[1], a[2]);
  if (number == SYS_seccomp) NoticeSeccomp(a[0], a[1], a[2]);
  if (number == SYS_rt_sigaction && static_cast<int>(a[0]) == SIGBUS && BusIsGuarded()) {
    return SetBusAction(a, [&](const KernelAction* action) {
      return real_syscall(number, a[0].value, action, a[2].value, a[3].value);
    });
  }
  if (kHandlersInheritMark && number == SYS_rt_sigaction && !Sandboxed() &&
      Readable(a[1], sizeof(KernelAction))) {
    const KernelAction* action = a[1];
    NoticeHandlerMask(action->handler, action->mask);
  }
  if (number == SYS_mlockall) {
    static constinit Call call("mlockall", format::kLockedMemory);
    return TraceLockOfEverything(call, a[0], real);
  }
  if (Dormant()) return real();

  const auto real_address = [&] { return reinterpret_cast<void*>(real()); };
  const auto as_result = [](void* address) { return reinterpret_cast<long>(address); };

  // clang-format off
  switch (number) {
#ifdef SYS_open  // Newer processors have only the later forms.
    TRACED(open, kFd, return RecordOpen(call, real(), AT_FDCWD, a[0], a[1]))
    TRACED(creat, kFd, return RecordOpen(call, real(), AT_FDCWD, a[0], O_WRONLY | O_CREAT))
    TRACED(dup2, kFd, return RecordDuplicate(call, real(), a[0]))
    TRACED(pipe, kFd, return RecordNewFdPair(call, real(), a[0], FdType::kPipe))
    TRACED(signalfd, kFd, const int fd = a[0];
                          return fd == -1 ? RecordNewFd(call, real(), FdType::kSignal) : real())
    TRACED(fork, kNoResource, return TraceClone(call, 0, real))
    TRACED_FD(eventfd, kEvent)
    TRACED_FD(epoll_create, kEpoll)
    TRACED_FD(inotify_init, kInotify)
#endif
    TRACED(openat, kFd, return RecordOpen(call, real(), a[0], a[1], a[2]))
    TRACED(openat2, kFd, const long fd = real();
                         return RecordOpen(call, fd, a[0], a[1], FlagsOfOpenHow(fd, a[2])))
    TRACED(close, kFd, RecordClose(call, a[0]); return real())
    TRACED(close_range, kFd, return TraceCloseRange(call, a[0], a[1], a[2], real))
    TRACED(dup, kFd, return RecordDuplicate(call, real(), a[0]))
    TRACED(dup3, kFd, return RecordDuplicate(call, real(), a[0]))
    TRACED(fcntl, kFd, return Duplicates(a[1]) ? RecordDuplicate(call, real(), a[0]) : real())
    TRACED(pipe2, kFd, return RecordNewFdPair(call, real(), a[0], FdType::kPipe))
    TRACED(socketpair, kFd, return RecordNewFdPair(call, real(), a[3], FdType::kSocket))
    TRACED(pidfd_getfd, kFd, return RecordForeignFd(call, real()))
    TRACED(memfd_create, kFd, return RecordNewFd(call, real(), FdType::kMemory, a[0]))
    TRACED(signalfd4, kFd, const int fd = a[0];
                           return fd == -1 ? RecordNewFd(call, real(), FdType::kSignal) : real())
    TRACED(recvmsg, kFd, msghdr* message = a[1];
                         const size_t capacity = ControlCapacity(message);
                         const long size = real();
                         if (size >= 0) RecordReceivedFds(call, *message, capacity);
                         return size)
    TRACED_FD(socket, kSocket)
    TRACED_FD(accept, kSocket)
    TRACED_FD(accept4, kSocket)
    TRACED_FD(eventfd2, kEvent)
    TRACED_FD(epoll_create1, kEpoll)
    TRACED_FD(timerfd_create, kTimer)
    TRACED_FD(inotify_init1, kInotify)
    TRACED_FD(fanotify_init, kInotify)
    TRACED_FD(pidfd_open, kPid)
    TRACED_FD(userfaultfd, kOther)
    TRACED_FD(perf_event_open, kOther)
    TRACED_FD(io_uring_setup, kOther)
    TRACED(mmap, kMapping, return as_result(RecordMap(call, real_address(), a[1], a[2], a[3], a[4])))
    TRACED(munmap, kMapping, return TraceUnmap(call, a[0], a[1], real))
    TRACED(mremap, kMapping, return as_result(TraceRemap(call, {a[0], a[1], a[2], a[3]}, real_address)))
    TRACED(exit_group, kNoResource, RecordExit(call, a[0]); return real())
    TRACED(clone, kNoResource, return TraceClone(call, a[0], real))
    case SYS_rt_sigprocmask: { const long result = real(); ForgetSignalState(); return result; }
    default: return real();
  }
  // clang-format on
}

}  // namespace gputrace::interpose
