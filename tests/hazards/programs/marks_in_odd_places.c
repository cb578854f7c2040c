// Marks from places where little else may be called, and prints how many signals made one.
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

#include "include/gputrace.h"
#include "tests/library/check.h"

enum { kSignals = 300, kTarget = 50 };

static volatile sig_atomic_t signals;
static pthread_key_t key;

static void Mark(const char* name) {
  errno = EDOM;
  gputrace_mark(name);
  CHECK(errno == EDOM);
}

// It runs before any library's constructor.
static void BeforeLibraries(void) { Mark("preinit"); }
__attribute__((used, section(".preinit_array"))) static void (*preinit)(void) = BeforeLibraries;

__attribute__((destructor)) static void AfterMain(void) { Mark("destructor"); }

static void OnAlarm(int unused) {
  (void)unused;
  if (signals == kSignals) return;
  const uint64_t scope = gputrace_scope_begin("handler");
  gputrace_mark("signal");
  gputrace_scope_end(scope);
  signals = signals + 1;
}

// The signals land in marks and in other hooks alike.
static void MarkAmongSignals(void) {
  struct itimerval often = {{0, 100}, {0, 100}};
  signal(SIGALRM, OnAlarm);
  CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
  while (signals < kSignals) {
    Mark("loop");
    CHECK(dup2(1, kTarget) == kTarget && close(kTarget) == 0);
  }
  often = (struct itimerval){0};
  CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
}

static void MarkWith(void* name) { Mark(name); }

// A mark is no cancellation point, even when it has to extend the trace.
static void* MarkWhileCancelled(void* unused) {
  CHECK(pthread_setspecific(key, "key destructor") == 0);
  CHECK(pthread_cancel(pthread_self()) == 0);
  pthread_cleanup_push(MarkWith, "cleanup");
  for (int i = 0; i < 5000; ++i) Mark("loop");
  Mark("cancelled");
  pthread_testcancel();
  pthread_cleanup_pop(0);
  return unused;
}

static void MarkInChildren(void) {
  const uint64_t scope = gputrace_scope_begin("parent");
  pid_t child = vfork();  // NOLINT(*.vfork)
  if (child == 0) {
    gputrace_mark("vfork child");  // NOLINT(*.Vfork)
    _exit(0);
  }
  AwaitSuccess(child);
  child = fork();
  if (child == 0) {
    Mark("forked child");
    _exit(0);
  }
  AwaitSuccess(child);
  gputrace_scope_end(scope);
}

int main(void) {
  MarkAmongSignals();
  pthread_t thread;
  void* result = NULL;
  CHECK(pthread_key_create(&key, MarkWith) == 0);
  CHECK(pthread_create(&thread, NULL, MarkWhileCancelled, NULL) == 0);
  CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  MarkInChildren();
  printf("%d\n", signals);
}
