// Usage: has_bugs BUG. Makes traced calls on threads and in children, and then has the bug named.
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>

#include "tests/library/check.h"

#ifdef OWN_OPTIONS
const char* __asan_default_options(void) { return "exitcode=42"; }
#endif

int shared;
static void* volatile kept;

static void* Work(void* unused) {
  char on_stack[64] = "/dev/null";
  for (int i = 0; i < 300; ++i) CHECK(close(open(on_stack, O_RDONLY)) == 0);
  for (int i = 0; i < 4; ++i) free(kept = malloc(1 << 20));
  return unused;
}

static void* Open(void* unused) {
  for (int i = 0; i < 300; ++i)
    CHECK(munmap(mmap(NULL, kPage, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0), kPage) == 0);
  return unused;
}

static void* Race(void* unused) {
  ++shared;
  return unused;
}

static void SideBySide(void* (*first)(void*), void* (*second)(void*)) {
  pthread_t threads[2];
  CHECK(pthread_create(&threads[0], NULL, first, NULL) == 0);
  CHECK(pthread_create(&threads[1], NULL, second, NULL) == 0);
  for (size_t i = 0; i < COUNT(threads); ++i) pthread_join(threads[i], NULL);
}

__attribute__((noinline)) static char* MakeBlock(void) { return malloc(100); }

// Several, since a stale pointer to one may be left somewhere.
static void* Leak(void* unused) {
  for (int i = 0; i < 10; ++i) CHECK(MakeBlock() != NULL);
  return unused;
}

int main(int argc, char** argv) {
  const char* bug = argv[1];
  putenv(strdup("PATH=/usr/bin:/bin"));
  CHECK(dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL) != NULL);
  SideBySide(Work, Open);
  SideBySide(Open, Open);
  CHECK(system("true") == 0);
  CHECK(open("/dev/zero", O_RDONLY) >= 0);  // CULPRIT
  if (strcmp(bug, "overflow") == 0) MakeBlock()[100 + argc] = 1;
  if (strcmp(bug, "leak") == 0) SideBySide(Leak, Open);
  if (strcmp(bug, "race") == 0) SideBySide(Race, Race);
  if (strcmp(bug, "undefined") == 0) shared = INT_MAX - 1 + argc;
  if (strcmp(bug, "bus") == 0)
    *(char*)mmap(NULL, kPage, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0) = 1;
  if (strcmp(bug, "truncated") == 0) {
    CHECK(system("unset LD_PRELOAD; truncate -s 0 \"$GPUTRACE_DIR\"/*/*.gtrace") == 0);
    Work(NULL);
  }
}
