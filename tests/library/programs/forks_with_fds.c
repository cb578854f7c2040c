// Usage: forks_with_fds COUNT NUMBER. Forks with so many fds from 3 on, less 10, which is closed
// past the hooks, and with NUMBER, which is opened past them.
#include "tests/library/check.h"

int main(int argc, char** argv) {
  CHECK(argc == 3);
  const long number = strtol(argv[2], NULL, 10);
  SetLimit(RLIMIT_NOFILE, number + 1);
  for (long count = strtol(argv[1], NULL, 10); count > 0; --count) CHECK(OpenNull() >= 0);
  CHECK(Unseen(SYS_close, 10, 0, 0) == 0);
  CHECK(Unseen(SYS_dup3, 3, number, 0) == number);
  const pid_t child = fork();
  if (child == 0) _exit(0);
  AwaitSuccess(child);
  return 0;
}
