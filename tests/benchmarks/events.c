// Usage: bench_events PROCESSES THREADS PAIRS STACKS HELD. In one process after another, each
// thread makes PAIRS traced calls that never reach the kernel, whose own locks would hide the
// tracer's. They come from STACKS stacks in turn, and the thread keeps its last HELD blocks. Prints
// the nanoseconds for one of a thread's events.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { kMostThreads = 4096, kStackSize = 128 << 10 };

static long pairs;
static long stacks;
static long most_held;
static pthread_barrier_t all_begun;

// Each bit of `path` below its highest chooses between two call sites.
__attribute__((noinline)) static void Allocate(void* volatile* out, size_t size, long path) {
  if (path == 1) {
    *out = malloc(size);
  } else if (path % 2 == 0) {
    Allocate(out, size, path / 2);
    __asm__ volatile("# even");
  } else {
    Allocate(out, size, path / 2);
    __asm__ volatile("# odd");
  }
}

// With GPUTRACE_HEAP=all each of these is an event, and malloc keeps a cache for each thread.
static void* Work(void* unused) {
  void* volatile* held = calloc(most_held, sizeof *held);
  const long depth = stacks == 1 ? 1 : 1 << 20;
  pthread_barrier_wait(&all_begun);
  for (long i = 0, slot = 0, stack = 0; i < pairs; ++i) {
    free(held[slot]);
    Allocate(&held[slot], 64 + i % 4 * 16, depth + stack);
    if (++slot == most_held) slot = 0;
    if (++stack == stacks) stack = 0;
  }
  free((void*)held);
  return unused;
}

static void RunThreads(long count) {
  static pthread_t threads[kMostThreads];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, kStackSize);
  pthread_barrier_init(&all_begun, NULL, count);
  for (long i = 0; i < count; ++i) {
    if (pthread_create(&threads[i], &small, Work, NULL) != 0) exit(1);
  }
  for (long i = 0; i < count; ++i) pthread_join(threads[i], NULL);
}

static double Nanoseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const long processes = strtol(argv[1], NULL, 10);
  const long threads = strtol(argv[2], NULL, 10);
  pairs = strtol(argv[3], NULL, 10);
  stacks = strtol(argv[4], NULL, 10);
  most_held = strtol(argv[5], NULL, 10);
  if (threads < 1 || threads > kMostThreads || stacks < 1 || most_held < 1) return 2;
  const double start = Nanoseconds();
  for (long i = 0; i < processes; ++i) {
    if (fork() == 0) {
      RunThreads(threads);
      exit(0);
    }
    int status = 0;
    if (wait(&status) < 0 || status != 0) return 1;
  }
  printf("%f\n", (Nanoseconds() - start) / (2.0 * (double)pairs * (double)processes));
  return 0;
}
