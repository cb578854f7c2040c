// Usage: bench_marks STEPS. Marks each step, leaks 100 fds on the way, and prints the nanoseconds
// that a mark took.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "include/gputrace.h"

static double Now(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int argc, char** argv) {
  const long steps = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  if (steps < 100) return 2;
  char name[] = "step 000000000000";
  const double start = Now();
  for (int leak = 0; leak < 100; ++leak) {
    for (long step = 0; step < steps / 100; ++step) {
      gputrace_mark(name);
      for (char* digit = &name[sizeof name - 2]; ++*digit > '9'; --digit) *digit = '0';
    }
    if (open("/dev/null", O_RDONLY) < 0) return 1;
  }
  printf("%.1f\n", (Now() - start) / (double)steps);
  return 0;
}
