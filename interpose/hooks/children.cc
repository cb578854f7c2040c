// Making child processes, and learning how they ended.
#include <sys/wait.h>

#include <cstdarg>

#include "interpose/arch/trampolines.h"
#include "interpose/facts/fds.h"
#include "interpose/facts/process.h"
#include "interpose/hooks/hook.h"
#include "interpose/process/following.h"
#include "interpose/process/forks.h"
#include "interpose/signals/mapped_access.h"

namespace gputrace::interpose {
namespace {

constinit Hook<pid_t()> real_vfork("vfork", kNoResource, kNoSyscall);

// `real` waits, and leaves the status where it is told.
pid_t TraceWait(Call& call, int* status, auto real) {
  int own_status = 0;
  int* where = status != nullptr ? status : &own_status;
  const pid_t pid = real(where);
  if (pid > 0) RecordChildEnd(call, pid, *where);
  return pid;
}

}  // namespace

// The fork handlers do the rest, also for the forks that glibc makes itself.
HOOK_EVEN_DORMANT(pid_t, fork, ()) {
  if (!HasForkHandlers()) return TraceClone(real_fork, 0, [] { return real_fork(); });
  const pid_t pid = real_fork();
  if (pid != 0) RecordSpawn(real_fork, pid, errno);
  return pid;
}

HOOK_EVEN_DORMANT(pid_t, _Fork, ()) {
  return TraceClone(real__Fork, 0, [] { return real__Fork(); });
}

HOOK(kFd, pid_t, forkpty, (int* main, char* name, const void* modes, const void* size)) {
  const pid_t pid = real_forkpty(main, name, modes, size);
  if (pid != 0) RecordSpawn(real_forkpty, pid, errno);
  if (pid > 0) RecordNewFd(real_forkpty, *main, FdType::kTerminal);
  if (pid == 0) RecordRedirection(real_forkpty);
  return pid;
}

HOOK(kFd, int, login_tty, (int terminal)) {
  const int result = real_login_tty(terminal);
  if (result == 0) RecordRedirection(real_login_tty);
  return result;
}

// The parent exits inside glibc. Should the fork fail, its real end is recorded later, and wins.
HOOK(kFd, int, daemon, (int keep_folder, int keep_fds)) {
  RecordExit(real_daemon, 0);
  const int result = real_daemon(keep_folder, keep_fds);
  if (result == 0 && keep_fds == 0) RecordRedirection(real_daemon);
  return result;
}

HOOK_EVEN_DORMANT(int, clone, (int (*run)(void*), void* stack, int flags, void* argument, ...)) {
  va_list rest;
  va_start(rest, argument);
  void* parent_tid = va_arg(rest, void*);
  void* tls = va_arg(rest, void*);
  void* child_tid = va_arg(rest, void*);
  va_end(rest);
  return TraceClone(real_clone, static_cast<unsigned>(flags), [&] {
    return real_clone(run, stack, flags, argument, parent_tid, tls, child_tid);
  });
}

#define SPAWN_PARAMETERS                                                          \
  (pid_t * pid, const char* program, const void* actions, const void* attributes, \
   char* const* arguments, char* const* environment)
#define SPAWN_BODY                                                       \
  pid_t own_pid = 0;                                                     \
  pid_t* where = pid != nullptr ? pid : &own_pid;                        \
  const int error = WithFollowing(environment, [&](char* const* given) { \
    return real(where, program, actions, attributes, arguments, given);  \
  });                                                                    \
  RecordSpawn(real, error == 0 ? *where : -1, error, program);           \
  return error;

// The old versions hand a file that is no program to the shell. Arm's glibc is younger than they.
#if defined(__x86_64__)
#define SPAWN(name) \
  HOOK_OLD_AND_NEW(int, name, SPAWN_PARAMETERS, "GLIBC_2.2.5", "GLIBC_2.15", SPAWN_BODY)
#else
#define SPAWN(name) \
  HOOK_VERSION(int, name, SPAWN_PARAMETERS, new, "@@GLIBC_2.17", nullptr, SPAWN_BODY)
#endif
SPAWN(posix_spawn)
SPAWN(posix_spawnp)

HOOK(kNoResource, int, system, (const char* command)) {
  const StartingProgram starting;
  return real_system(command);
}

HOOK(kNoResource, pid_t, wait, (int* status)) {
  return TraceWait(real_wait, status, [](int* where) { return real_wait(where); });
}

HOOK(kNoResource, pid_t, waitpid, (pid_t pid, int* status, int options)) {
  return TraceWait(real_waitpid, status,
                   [&](int* where) { return real_waitpid(pid, where, options); });
}

HOOK(kNoResource, pid_t, wait3, (int* status, int options, void* usage)) {
  return TraceWait(real_wait3, status,
                   [&](int* where) { return real_wait3(where, options, usage); });
}

HOOK(kNoResource, pid_t, wait4, (pid_t pid, int* status, int options, void* usage)) {
  return TraceWait(real_wait4, status,
                   [&](int* where) { return real_wait4(pid, where, options, usage); });
}

HOOK(kNoResource, int, waitid, (int type, id_t id, siginfo_t* info, int options)) {
  const int result = real_waitid(type, id, info, options);
  if (result != 0 || info == nullptr) return result;
  if (info->si_code == CLD_EXITED) {
    RecordChildEnd(real_waitid, info->si_pid, W_EXITCODE(info->si_status, 0));
  } else if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED) {
    RecordChildEnd(real_waitid, info->si_pid, W_EXITCODE(0, info->si_status));
  }
  return result;
}

extern "C" void* gputrace_before_vfork(uintptr_t return_address) {
  CurrentRole();
  auto& returns = thread_state.vfork_returns;
  returns[thread_state.vfork_depth++ % returns.size()] = return_address;
  ++thread_state.sharing;
  return reinterpret_cast<void*>(real_vfork.real());
}

extern "C" int gputrace_after_vfork(int result, uintptr_t* return_slot) {
  const auto& returns = thread_state.vfork_returns;
  *return_slot = returns[(thread_state.vfork_depth - 1) % returns.size()];
  if (result != 0) {
    --thread_state.vfork_depth;
    EndSharing();
    RecordSpawn(real_vfork, result, errno);
  }
  return result;
}

}  // namespace gputrace::interpose
