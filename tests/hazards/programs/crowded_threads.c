// Far more busy threads than the log has lanes share one processor, so most of them lose it while
// they hold one.
#include <pthread.h>
#include <sched.h>

#include "tests/library/check.h"

enum { kThreads = 2000, kPairs = 10000, kStackSize = 128 << 10 };

static pthread_barrier_t all_begun;

static void* Work(void* unused) {
  pthread_barrier_wait(&all_begun);
  for (int i = 0; i < kPairs; ++i) free(malloc(1));
  return unused;
}

int main(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);

  static pthread_t threads[kThreads];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, kStackSize);
  pthread_barrier_init(&all_begun, NULL, kThreads);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_create(&threads[i], &small, Work, NULL) == 0);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  printf("%d\n", kThreads);
}
