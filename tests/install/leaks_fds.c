// Prints its glibc's version, and opens a file until it cannot. With NAME=VALUE it first starts
// again with that setting, as env(1) would in a root that had it.
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc > 1) {
    putenv(argv[1]);
    execl(argv[0], argv[0], NULL);
    return 2;
  }
  printf("glibc %s\n", gnu_get_libc_version());
  const struct rlimit limit = {64, 64};
  setrlimit(RLIMIT_NOFILE, &limit);
  while (open("/dev/null", O_RDONLY) >= 0) continue;
  return 1;
}
