// Preloaded into the command, sends a signal at its Nth ptrace request that changes a thread:
// to the command itself, or with SIGNAL_TARGET set, to that process.
#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <unistd.h>

long ptrace(enum __ptrace_request request, ...) {
  static long count;
  va_list rest;
  va_start(rest, request);
  const pid_t thread = va_arg(rest, pid_t);
  void* address = va_arg(rest, void*);
  void* data = va_arg(rest, void*);
  va_end(rest);
  const int changes = request == PTRACE_SETSIGMASK || request == PTRACE_SETREGSET ||
                      request == PTRACE_SYSCALL || request == PTRACE_DETACH;
  if (changes && ++count == strtol(getenv("SIGNAL_AT"), NULL, 10)) {
    const char* target = getenv("SIGNAL_TARGET");
    kill(target != NULL ? (pid_t)strtol(target, NULL, 10) : getpid(),
         (int)strtol(getenv("SIGNAL"), NULL, 10));
  }
  long (*real)(enum __ptrace_request, ...) = dlsym(RTLD_NEXT, "ptrace");
  return real(request, thread, address, data);
}
