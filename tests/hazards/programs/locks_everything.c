// Usage: locks_everything FLAGS [syscall]. Calls mlockall, and then takes all that may be locked.
#include "tests/library/check.h"

static long LockedKiB(void) {
  char status[4096] = {0};
  const int fd = open("/proc/self/status", O_RDONLY);
  CHECK(read(fd, status, sizeof status - 1) > 0 && close(fd) == 0);
  return strtol(strstr(status, "VmLck:") + strlen("VmLck:"), NULL, 10);
}

static void Write(void) {
  for (int i = 0; i < 600000; ++i) CHECK(close(dup(1)) == 0);
}

static int Lock(int flags, int by_number) {
  errno = 0;
  const int result = by_number ? (int)syscall(SYS_mlockall, flags) : mlockall(flags);
  CHECK(result != 0 || errno == 0);
  return result;
}

int main(int argc, char** argv) {
  const int flags = (int)strtol(argv[1], NULL, 10);
  static char untouched[64 * kPage] __attribute__((aligned(kPage)));
  unsigned char resident[sizeof untouched / 4096];
  if (Lock(flags, argc > 2) != 0) return errno;  // CULPRIT
  if (getenv("ONLY_LOCK") != NULL) return 0;
  const long at_first = LockedKiB();
  CHECK(mincore(untouched, sizeof untouched, resident) == 0);
  Write();
  const pid_t child = fork();
  if (child == 0) _exit(LockedKiB() != 0 || Lock(flags, argc > 2) != 0);
  AwaitSuccess(child);
  int more = 0;
  while (more < 4096 && mmap(NULL, kPage, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0) != MAP_FAILED)
    ++more;
  dprintf(1, "%ld %d %d\n", at_first, resident[32] & 1, more);
}
