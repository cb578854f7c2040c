// Makes calls on stacks of 4 KiB above a guard page, each of which is unmapped afterwards.
#include <ucontext.h>

#include "tests/library/check.h"

enum { kCoroutines = 200 };

static int kept = -1;

static void Run(void) {
  free(malloc(1 << 20));
  if (kept >= 0) CHECK(close(kept) == 0);
  kept = creat("kept", 0600);  // CULPRIT
}

int main(void) {
  free(malloc(1));  // glibc's own first call needs more than a page.
  for (volatile int i = 0; i < kCoroutines; ++i) {
    char* guarded = mmap(NULL, 3L * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(guarded + kPage, kPage, PROT_READ | PROT_WRITE) == 0);
    ucontext_t home;
    ucontext_t coroutine;
    CHECK(getcontext(&coroutine) == 0);
    coroutine.uc_stack = (stack_t){.ss_sp = guarded + kPage, .ss_size = 4096};
    coroutine.uc_link = &home;
    makecontext(&coroutine, Run, 0);
    CHECK(swapcontext(&home, &coroutine) == 0 && munmap(guarded, 3L * kPage) == 0);
  }
  printf("%d\n", kept);
}
