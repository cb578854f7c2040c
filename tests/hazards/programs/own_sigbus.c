// Usage: own_sigbus CASE. Prints what it sees of SIGBUS, and may die of it.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>

#include "tests/library/check.h"

sighandler_t bsd_signal(int number, sighandler_t handler);

static char spare_stack[1 << 16];
static char* bad;
static sigjmp_buf back;
static char* self;

static void Plain(int signal) { printf("plain %d\n", signal); }
static void Detailed(int signal, siginfo_t* info, void* context);

static const char* Name(void (*handler)(int)) {
  if (handler == SIG_DFL) return "default";
  if (handler == SIG_IGN) return "ignore";
  if (handler == SIG_HOLD) return "hold";
  if (handler == SIG_ERR) return "error";
  if (handler == Plain) return "plain";
  return handler == (void (*)(int))(void (*)(void))Detailed ? "detailed" : "other";
}

static void Show(const char* when) {
  struct sigaction action;
  unsigned long raw[4];
  sigset_t mask;
  OpenAndClose();
  CHECK(sigaction(SIGBUS, NULL, &action) == 0);
  CHECK(syscall(SYS_rt_sigaction, SIGBUS, NULL, raw, 8) == 0);
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
#if defined(__aarch64__)
  // Without SA_RESTORER, glibc passes whatever was on its stack.
  if ((raw[1] & 0x04000000) == 0) action.sa_restorer = NULL, raw[2] = 0;
#endif
  printf("%s: %s %x %lx %d, %s %lx %d %lx, mask %lx\n", when, Name(action.sa_handler),
         action.sa_flags, action.sa_mask.__val[0], action.sa_restorer != NULL,
         Name((void (*)(int))raw[0]), raw[1] & 0xffffffff, raw[2] != 0, raw[3], mask.__val[0]);
}

static void Detailed(int signal, siginfo_t* info, void* context) {
  void* frames[32];
  const char here = 0;
  printf("signal %d code %d %s, on spare stack %d, context %d\n", signal, info->si_code,
         info->si_code > 0 ? (info->si_addr == bad ? "there" : "elsewhere")
                           : (info->si_pid == getpid() ? "from here" : "from elsewhere"),
         &here > spare_stack && &here < spare_stack + sizeof spare_stack, context != NULL);
  if (info->si_code > 0) printf("frames %d\n", backtrace(frames, COUNT(frames)));
  Show("in handler");
  if (info->si_code > 0) siglongjmp(back, 1);
}

static void Fault(void) {
  if (sigsetjmp(back, 1) == 0) *(volatile char*)bad = 1;
}

static void Catch(int flags) {
  struct sigaction action = {.sa_sigaction = Detailed, .sa_flags = SA_SIGINFO | flags};
  sigaddset(&action.sa_mask, SIGUSR2);
  struct sigaction old;
  CHECK(sigaction(SIGBUS, &action, &old) == 0);
  printf("was %s %x\n", Name(old.sa_handler), old.sa_flags);
}

static void Setters(void) {
  sighandler_t (*const setters[])(int, sighandler_t) = {signal, bsd_signal, ssignal, sysv_signal,
                                                        sigset};
  const sighandler_t handlers[] = {Plain, SIG_IGN, SIG_DFL, Plain};
  for (int interrupts = 0; interrupts < 2; ++interrupts) {
    for (size_t i = 0; i < COUNT(setters); ++i) {
      for (size_t j = 0; j < COUNT(handlers); ++j) Show(Name(setters[i](SIGBUS, handlers[j])));
      raise(SIGBUS);
      Show("raised");
    }
    CHECK(siginterrupt(SIGBUS, !interrupts) == 0);
    Show("siginterrupt");
  }
  Show(Name(signal(SIGBUS, SIG_ERR)));
  Show(Name(sigset(SIGBUS, SIG_HOLD)));
  Show(Name(sigset(SIGBUS, SIG_HOLD)));
  Show(Name(sigset(SIGBUS, SIG_DFL)));
  CHECK(sigignore(SIGBUS) == 0);
  Show("sigignore");
  unsigned long raw[4] = {(unsigned long)Plain, SA_NODEFER, 0, 5};
  CHECK(syscall(SYS_rt_sigaction, SIGBUS, raw, raw, 8) == 0);
  Show(Name((void (*)(int))raw[0]));
  CHECK(syscall(SYS_rt_sigaction, SIGBUS, 8, NULL, 8) == -1 && errno == EFAULT);
  for (char* handler = spare_stack + 1; handler < spare_stack + 100; ++handler) {
    signal(SIGBUS, Plain);
    CHECK(signal(SIGBUS, (sighandler_t)(size_t)handler) == Plain);
    CHECK(signal(SIGBUS, Plain) == (sighandler_t)(size_t)handler);
  }
}

static void* AwaitSent(void* set) {
  siginfo_t info;
  CHECK(sigwaitinfo(set, &info) == SIGBUS);
  printf("awaited code %d value %d own %d\n", info.si_code, info.si_int, info.si_pid == getpid());
  return NULL;
}

// Hooks open SIGBUS for a moment, and must leave what is pending as it was.
static void StaysPending(void) {
  sigset_t bus;
  pthread_t other;
  sigemptyset(&bus);
  sigaddset(&bus, SIGBUS);
  sigprocmask(SIG_BLOCK, &bus, NULL);
  sigqueue(getpid(), SIGBUS, (union sigval){.sival_int = 7});
  raise(SIGBUS);
  Show("pending");
  CHECK(pthread_create(&other, NULL, AwaitSent, &bus) == 0 && pthread_join(other, NULL) == 0);
  Catch(0);
  sigprocmask(SIG_UNBLOCK, &bus, NULL);
}

static void Children(void) {
  char* arguments[] = {self, "show", NULL};
  pid_t child = 0;
  if ((child = fork()) == 0) Show("forked"), _exit(0);
  AwaitSuccess(child);
  if ((child = vfork()) == 0) execv(self, arguments), _exit(1);
  AwaitSuccess(child);
  if ((child = vfork()) == 0) signal(SIGBUS, SIG_DFL), execv(self, arguments), _exit(1);
  AwaitSuccess(child);
  CHECK(posix_spawn(&child, self, NULL, NULL, arguments, environ) == 0);
  AwaitSuccess(child);
  setenv("SELF", self, 1);
  CHECK(system("exec \"$SELF\" show") == 0);
  CHECK(pclose(popen("exec \"$SELF\" show", "w")) == 0);
  execl("/no/such/program", "", NULL);
  Show("parent");
  execv(self, arguments);
}

// It runs before any library's constructor.
static void Early(int argc, char** argv, char** environment) {
  if (argc == 2 && environment != NULL && strcmp(argv[1], "early") == 0) signal(SIGBUS, Plain);
}
__attribute__((section(".preinit_array"), used)) static void (*early)(int, char**, char**) = Early;

int main(int argc, char** argv) {
  CHECK(argc == 2);
  self = argv[0];
  setbuf(stdout, NULL);
  SetLimit(RLIMIT_CORE, 0);
  bad = mmap(NULL, kPage, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0);
  sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
  Show("at first");
  for (char* step = strtok(argv[1], ","); step != NULL; step = strtok(NULL, ",")) {
    if (strcmp(step, "setters") == 0) Setters();
    if (strcmp(step, "catch") == 0) Catch(0);
    if (strcmp(step, "catch-once") == 0) Catch((int)(SA_RESETHAND | SA_NODEFER | SA_ONSTACK));
    if (strcmp(step, "ignore") == 0) signal(SIGBUS, SIG_IGN);
    if (strcmp(step, "block") == 0) sighold(SIGBUS);
    if (strcmp(step, "fault") == 0) Fault();
    if (strcmp(step, "kill") == 0 || strcmp(step, "early") == 0) kill(getpid(), SIGBUS);
    if (strcmp(step, "suspend") == 0) sigsuspend(&(sigset_t){0});
    if (strcmp(step, "pending") == 0) StaysPending();
    if (strcmp(step, "children") == 0) Children();
    Show(step);
  }
}
