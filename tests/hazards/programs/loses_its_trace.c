// Usage: loses_its_trace WAY COMMAND. Has the shell run COMMAND, which takes the trace away, and
// then makes traced calls in the way that is named. Last it opens /dev/zero.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/select.h>
#include <ucontext.h>

#include "tests/library/check.h"

static int orders[2];
static int answers[2];
static sigset_t all;
static atomic_int stop;

static void Write(int count) {
  for (int i = 0; i < count; ++i) CHECK(close(dup(1)) == 0);
}

// The helper is there already, so that no hook runs between the loss and the calls after it.
static void StartHelper(const char* command) {
  CHECK(pipe(orders) == 0 && pipe(answers) == 0);
  if (fork() != 0) return;
  dup2(orders[0], 0);
  dup2(answers[1], 1);
  close(orders[1]);
  unsetenv("LD_PRELOAD");
  execlp("sh", "sh", "-c", "echo; while read -r _; do eval \"$0\"; echo; done", command, NULL);
}

static void AwaitHelper(void) {
  char line = 0;
  CHECK(Unseen(SYS_read, answers[0], (long)&line, 1) == 1);
}

static void Lose(void) {
  CHECK(Unseen(SYS_write, orders[1], (long)"\n", 1) == 1);
  AwaitHelper();
}

static void Handle(int signal) { Write(signal); }
static void Never(int signal) { _exit(signal); }

static void* WriteUntilStopped(void* blocked) {
  if (blocked != NULL) pthread_sigmask(SIG_BLOCK, &all, NULL);
  while (!stop) Write(10);
  return NULL;
}

static void* ChangeActionUntilStopped(void* unused) {
  while (!stop) {
    signal(SIGBUS, Never);
    sysv_signal(SIGBUS, SIG_DFL);
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
  }
  return unused;
}

static void AmongThreads(void) {
  pthread_t threads[4];
  for (size_t i = 0; i < COUNT(threads); ++i) {
    CHECK(pthread_create(&threads[i], NULL, i == 0 ? ChangeActionUntilStopped : WriteUntilStopped,
                         i % 2 == 0 ? &all : NULL) == 0);
  }
  for (int i = 0; i < 20; ++i) Lose();
  stop = 1;
  for (size_t i = 0; i < COUNT(threads); ++i) pthread_join(threads[i], NULL);
}

// So that a hook which has just found SIGBUS open is followed at once by one where it is not.
static void TruncateUnseen(void) { CHECK(Unseen(SYS_truncate, (long)getenv("OWN"), 0, 0) == 0); }

static void FindOwnTrace(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[4096]; fgets(line, sizeof line, maps) != NULL;) {
    if (strstr(line, ".gtrace") != NULL) setenv("OWN", strtok(strchr(line, '/'), "\n"), 1);
  }
  fclose(maps);
}

static void BlockInAWay(const char* way) {
  static sigjmp_buf saved;
  static ucontext_t context;
  static volatile int jumped;
  struct sigaction action = {.sa_handler = Handle, .sa_mask = all};
  sigset_t most = all;
  sigdelset(&most, SIGUSR1);
  FindOwnTrace();
  if (strcmp(way, "suspend") == 0) sigemptyset(&action.sa_mask);
  sigaction(SIGUSR1, &action, NULL);
  if (strcmp(way, "suspend") == 0) sighold(SIGUSR1), raise(SIGUSR1);
  if (strcmp(way, "jump") == 0) {
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (sigsetjmp(saved, 1) != 0) return;
    sigprocmask(SIG_UNBLOCK, &all, NULL);
  }
  getcontext(&context);
  if (jumped++) return;
  context.uc_sigmask = all;
  Write(10);
  TruncateUnseen();
  if (strcmp(way, "mask") == 0) pthread_sigmask(SIG_BLOCK, &all, NULL);
  if (strcmp(way, "syscall") == 0) syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, 8);
  if (strcmp(way, "handler") == 0) raise(SIGUSR1);
  if (strcmp(way, "suspend") == 0) sigsuspend(&most);
  if (strcmp(way, "jump") == 0) siglongjmp(saved, 1);
  if (strcmp(way, "context") == 0) setcontext(&context);
}

static void WriteAndTruncate(int signal) {
  Write(signal);
  TruncateUnseen();
}

// SIGBUS is open only in a handler or a child, which shares this thread's variables.
static void OpenForAWhile(const char* way) {
  sigset_t none;
  sigemptyset(&none);
  FindOwnTrace();
  signal(SIGUSR1, WriteAndTruncate);
  sigprocmask(SIG_BLOCK, &all, NULL);
  raise(SIGUSR1);
  if (strcmp(way, "suspend") == 0) sigsuspend(&none);
  if (strcmp(way, "ppoll") == 0) ppoll(NULL, 0, NULL, &none);
  if (strcmp(way, "pselect") == 0) pselect(0, NULL, NULL, NULL, NULL, &none);
  // NOLINTBEGIN(clang-analyzer-unix.Vfork): CPython's subprocess does as much.
  if (strcmp(way, "vfork") == 0 && vfork() == 0) {
    sigprocmask(SIG_SETMASK, &none, NULL);
    execl("/nonexistent", "nothing", NULL);
    TruncateUnseen();
    Unseen(SYS_exit, 0, 0, 0);
  }
  // NOLINTEND(clang-analyzer-unix.Vfork)
}

// Without libc, as Go and the sanitizers do. It takes a clock tick for that to be noticed.
static void ChangePastLibc(void) {
  const long plain[4] = {0};
  Unseen4(SYS_rt_sigaction, SIGBUS, (long)plain, 0, 8);
  Unseen4(SYS_rt_sigprocmask, SIG_BLOCK, (long)&all, 0, 8);
  usleep(20000);
}

int main(int argc, char** argv) {
  CHECK(argc == 3);
  const char* way = argv[1];
  sigfillset(&all);
  StartHelper(argv[2]);
  AwaitHelper();
  const int early = OpenNull();
  Write(5000);
  if (strcmp(way, "own-handler") == 0) sysv_signal(SIGBUS, Never);
  if (strcmp(way, "ignored") == 0) signal(SIGBUS, SIG_IGN);
  if (strcmp(way, "past-libc") == 0) ChangePastLibc();
  if (strcmp(way, "no-address-space") == 0) SetLimit(RLIMIT_AS, kPage);
  if (strcmp(way, "threads") == 0) AmongThreads();
  if (strncmp(way, "by-", 3) == 0) {
    BlockInAWay(way + 3);
  } else if (strncmp(way, "open-in-", 8) == 0) {
    OpenForAWhile(way + 8);
  } else {
    Lose();
  }
  Write(strcmp(way, "for-pages") == 0 ? 2 * (int)kPage : 5000);
  close(early);
  if (strcmp(way, "own-handler") == 0) CHECK(signal(SIGBUS, SIG_DFL) == Never);
  CHECK(open("/dev/zero", O_RDONLY) >= 0);  // CULPRIT
  CHECK(write(1, "done\n", 5) == 5);
}
