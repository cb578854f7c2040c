// The ways in which a process image ends: exec, exit, and a signal of its own. exit() itself has an
// on_exit handler.
#include <alloca.h>
#include <unistd.h>

#include <csignal>
#include <cstdarg>

#include "interpose/facts/failures.h"
#include "interpose/facts/process.h"
#include "interpose/hooks/hook.h"
#include "interpose/process/following.h"

namespace gputrace::interpose {
namespace {

using Strings = char* const*;

int TraceExec(Call& call, const char* program, Strings given, auto real) {
  RecordExec(call, program, 0);
  const int result = WithFollowing(given, real);
  RecordExec(call, program, errno);
  return result;
}

// Calls `exec` with the listed arguments as an array, and `rest` just past their terminator.
int WithArray(const char* first, va_list& rest, auto exec) {
  size_t count = 0;
  va_list counting;
  va_copy(counting, rest);
  for (const char* next = first; next != nullptr; next = va_arg(counting, const char*)) ++count;
  va_end(counting);
  auto** array = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  array[0] = const_cast<char*>(first);
  for (size_t i = 1; i <= count; ++i) array[i] = va_arg(rest, char*);
  return exec(array);
}

}  // namespace

// Even a dormant image may have a SIGBUS to pass on as ignored, or a sandbox to keep us out of.
#define EXEC(name, parameters, arguments, program, syscall)                \
  HOOK_EVEN_DORMANT_AS(kNoResource, int, name, parameters, syscall) {      \
    return TraceExec(real_##name, program, given,                          \
                     [&](Strings envp) { return real_##name arguments; }); \
  }

// clang-format off
EXEC(execve, (const char* path, Strings argv, Strings given), (path, argv, envp), path, kNoSyscall)
EXEC(execvpe, (const char* path, Strings argv, Strings given), (path, argv, envp), path, kNoSyscall)
EXEC(fexecve, (int fd, Strings argv, Strings given), (fd, argv, envp), nullptr, kNoSyscall)
EXEC(execveat, (int at, const char* path, Strings argv, Strings given, int flags),
     (at, path, argv, envp, flags), path, SYS_execveat)
// clang-format on

// These pass on the process's own environment, unless an attach adds to it.
#define EXEC_OWN(name, twin)                                                        \
  static int Exec_##name(Call& call, const char* path, Strings argv);               \
  HOOK_EVEN_DORMANT(int, name, (const char* path, Strings argv)) {                  \
    return Exec_##name(real_##name, path, argv);                                    \
  }                                                                                 \
  static int Exec_##name(Call& call, const char* path, Strings argv) {              \
    const Strings own = environ;                                                    \
    return TraceExec(call, path, own, [&](Strings envp) {                           \
      return envp == own ? real_##name(path, argv) : real_##twin(path, argv, envp); \
    });                                                                             \
  }
EXEC_OWN(execv, execve)
EXEC_OWN(execvp, execvpe)

#define EXEC_LIST(name, exec)                                                      \
  HOOK_EVEN_DORMANT(int, name, (const char* path, const char* first, ...)) {       \
    va_list rest;                                                                  \
    va_start(rest, first);                                                         \
    const int result = WithArray(first, rest, [&](Strings argv) { return exec; }); \
    va_end(rest);                                                                  \
    return result;                                                                 \
  }
EXEC_LIST(execl, Exec_execv(real_execl, path, argv))
EXEC_LIST(execlp, Exec_execvp(real_execlp, path, argv))
EXEC_LIST(execle, TraceExec(real_execle, path, va_arg(rest, Strings),
                            [&](Strings envp) { return real_execve(path, argv, envp); }))

#define EXIT(name)                              \
  HOOK(kNoResource, void, name, (int status)) { \
    RecordExit(real_##name, status);            \
    real_##name(status);                        \
  }
EXIT(_exit)
EXIT(_Exit)

HOOK(kNoResource, void, abort, ()) {
  RecordFatal(real_abort, SIGABRT);
  real_abort();
}

HOOK(kNoResource, void, __assert_fail,
     (const char* claim, const char* file, unsigned line, const char* function)) {
  RecordFatal(real___assert_fail, SIGABRT);
  real___assert_fail(claim, file, line, function);
}

// A handler for crashes, such as Python's faulthandler, ends by this, with the crash on its stack.
HOOK(kNoResource, int, raise, (int signal)) {
  RecordFatal(real_raise, signal);
  return real_raise(signal);
}

// The old version runs the destructors of thread-local variables.
#if defined(__x86_64__)
#define OLD_QUICK_EXIT "GLIBC_2.10"
#else
#define OLD_QUICK_EXIT "GLIBC_2.17"
#endif
HOOK_OLD_AND_NEW(void, quick_exit, (int status), OLD_QUICK_EXIT, "GLIBC_2.24", {
  RecordExit(real, status);
  real(status);
})

}  // namespace gputrace::interpose
