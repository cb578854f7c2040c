// Usage: confines_itself HOW FILTER. Installs a seccomp filter, and then makes many traced calls.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/prctl.h>

#include "tests/library/check.h"

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define RETURN(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)

static void Install(const char* how, struct sock_filter* steps, size_t count) {
  struct sock_fprog filter = {count, steps};
  if (strcmp(how, "prctl") == 0) {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  } else {
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
  }
}

static void Forbid(const char* how, int call, unsigned verdict) {
  struct sock_filter steps[] = {LOAD(offsetof(struct seccomp_data, nr)),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), RETURN(verdict),
                                RETURN(SECCOMP_RET_ALLOW)};
  Install(how, steps, COUNT(steps));
}

// Kills for any system call at all that the tracer's own code makes.
static void ForbidTracer(const char* how) {
  unsigned long start = 0;
  unsigned long end = 0;
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[4096]; fgets(line, sizeof line, maps) != NULL;) {
    if (strstr(line, "libgputrace") == NULL || strstr(line, " r-xp ") == NULL) continue;
    char* rest = NULL;
    start = strtoul(line, &rest, 16);
    end = strtoul(rest + 1, NULL, 16);
  }
  const unsigned at = offsetof(struct seccomp_data, instruction_pointer);
  struct sock_filter steps[] = {LOAD(at + 4),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, start >> 32, 0, 4),
                                LOAD(at),
                                BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (unsigned)start, 0, 2),
                                BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (unsigned)end, 1, 0),
                                RETURN(SECCOMP_RET_KILL_PROCESS),
                                RETURN(SECCOMP_RET_ALLOW)};
  Install(how, steps, COUNT(steps));
}

static void* Work(void* unused) {
  for (int i = 0; i < 20000; ++i) OpenAndClose();
  for (int i = 0; i < 100; ++i) free(malloc(1 << 20));
  return unused;
}

static void MakeCalls(void) {
  char* arguments[] = {"true", NULL};
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, Work, NULL) == 0 && pthread_join(thread, NULL) == 0);
  CHECK(munmap(mmap(NULL, kPage, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0), kPage) == 0);
  CHECK(sem_open("/no/such", O_CREAT, 0, 0) == SEM_FAILED);
  CHECK(signal(SIGBUS, SIG_IGN) == SIG_DFL && mlockall(0) == -1);
  SetLimit(RLIMIT_NOFILE, 64);
  pid_t child = fork();
  if (child == 0) OpenAndClose(), exit(0);
  AwaitSuccess(child);
  CHECK(system("true") == 0);
  CHECK(posix_spawnp(&child, "true", NULL, NULL, arguments, environ) == 0);
  AwaitSuccess(child);
}

int main(int argc, char** argv) {
  CHECK(argc == 3 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  const char* how = argv[1];
  const char* filter = argv[2];
  size_t count = 1;
  while (environ[count - 1] != NULL) ++count;
  char** saved = memcpy(calloc(count, sizeof *saved), environ, count * sizeof *saved);
  CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL) == -1);  // As libseccomp probes.
  CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL) == -1);
  if (strcmp(filter, "strict") == 0) {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0 && write(1, "done\n", 5) == 5);
    syscall(SYS_exit, 0);
  }
  if (strcmp(filter, "in-vfork-child") == 0) {
    const pid_t child = vfork();
    if (child == 0)
      Forbid(how, SYS_truncate, SECCOMP_RET_KILL_PROCESS), execlp("true", "true", NULL);
    AwaitSuccess(child);
  }
  if (strcmp(filter, "tracer") == 0) ForbidTracer(how);
  if (strcmp(filter, "kill") == 0) Forbid(how, SYS_truncate, SECCOMP_RET_KILL_PROCESS);
  if (strcmp(filter, "trap") == 0) Forbid(how, SYS_truncate, SECCOMP_RET_TRAP);
  if (strcmp(filter, "unrelated") == 0) Forbid(how, SYS_reboot, SECCOMP_RET_KILL_PROCESS);
  MakeCalls();
  // With a copy of the environment that it made earlier, as Python has.
  execle("/bin/echo", "echo", "done", NULL, saved);
}
