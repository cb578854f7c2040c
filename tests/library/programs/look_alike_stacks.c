// Reaches one call by many routes with the same depth, for long enough that stacks are remembered.
// The mapping's size tells which route it was.
#include <alloca.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "../check.h"

enum { kLevels = 3, kWays = 3, kRoutes = 27, kRounds = 80 };

typedef void Step(int level, int rest, int route);
static Step* const ways[kWays];

static void Descend(int level, int rest, int route) {
  if (level < kLevels) return ways[rest % kWays](level + 1, rest / kWays, route);
  const size_t size = (size_t)(route + 1) * getpagesize();
  void* memory = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED && munmap(memory, size) == 0);
}

// Their frames differ in size from call to call, and often add up to the same.
#define WAY(name)                                                              \
  __attribute__((noinline)) static void name(int level, int rest, int route) { \
    volatile char* room = alloca(16 + 16 * (size_t)(random() % 2));            \
    room[0] = 0;                                                               \
    Descend(level, rest, route);                                               \
    room[0] = 1;                                                               \
  }
WAY(First)
WAY(Second)
WAY(Third)
static Step* const ways[kWays] = {First, Second, Third};

static void* Work(void* unused) {
  for (int round = 0; round < kRounds; ++round) {
    for (int call = 0; call < 100; ++call) {
      const int route = (int)(random() % kRoutes);
      Descend(0, route, route);
    }
    nanosleep(&(struct timespec){.tv_nsec = 4000000}, NULL);
  }
  return unused;
}

int main(void) {
  pthread_t threads[2];
  for (volatile int i = 0; i < 2; ++i) CHECK(pthread_create(&threads[i], NULL, Work, NULL) == 0);
  for (int i = 0; i < 2; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  return 0;
}
