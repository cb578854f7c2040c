// Threads that write at once, and so through several lanes, pass blocks round a ring. Each block is
// freed by the next thread, within microseconds or after the others have been silent for a while.
// Then one thread sleeps between two calls.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "tests/library/check.h"

enum { kThreads = 4, kBlocks = 4000, kPassed = 1001, kOwn = 1002, kAfterSleep = 1003 };

static _Atomic(void*) trays[kThreads];

static void Churn(size_t size) {
  void* volatile block = malloc(size);
  free(block);
}

static void* Work(void* tray) {
  _Atomic(void*)* const own = tray;
  _Atomic(void*)* const next = &trays[(own - trays + 1) % kThreads];
  for (int i = 0; i < kBlocks; ++i) {
    for (int more = i % 7; more > 0; --more) Churn(kOwn);
    free(atomic_exchange(next, malloc(kPassed)));
    if (i % 16 == 0) sched_yield();
    free(atomic_exchange(own, NULL));
  }
  return NULL;
}

int main(void) {
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_create(&threads[i], NULL, Work, &trays[i]) == 0);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  for (int i = 0; i < kThreads; ++i) free(trays[i]);
  for (int i = 0; i < 3; ++i) {
    CHECK(usleep(50 * 1000) == 0);
    Churn(kAfterSleep);
  }
  return 0;
}
