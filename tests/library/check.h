// What the test programs share.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : Fail(__FILE__, __LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// The largest that the processor has.
#if defined(__aarch64__)
enum { kPage = 65536 };
#else
enum { kPage = 4096 };
#endif

static inline void Fail(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: %s (errno %d)\n", file, line, condition, errno);
  abort();
}

// A system call that no hook can see. Returns -errno on failure.
static inline long Unseen4(long number, long first, long second, long third, long fourth) {
#if defined(__aarch64__)
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = first;
  register long x1 __asm__("x1") = second;
  register long x2 __asm__("x2") = third;
  register long x3 __asm__("x3") = fourth;
  __asm__ volatile("svc #0" : "+r"(x0), "+r"(x8) : "r"(x1), "r"(x2), "r"(x3) : "memory");
  return x0;
#else
  register long r10 __asm__("r10") = fourth;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(first), "S"(second), "d"(third), "r"(r10)
                   : "rcx", "r11", "memory");
  return number;
#endif
}

static inline long Unseen(long number, long first, long second, long third) {
  return Unseen4(number, first, second, third, 0);
}

static inline long OpenUnseen(const char* path, int flags) {
  return Unseen4(SYS_openat, AT_FDCWD, (long)path, flags, 0600);
}

static inline int OpenNull(void) { return open("/dev/null", O_RDONLY); }

static inline void OpenAndClose(void) { CHECK(close(OpenNull()) == 0); }

static inline void SetLimit(int resource, rlim_t soft) {
  struct rlimit limit;
  CHECK(getrlimit(resource, &limit) == 0);
  limit.rlim_cur = soft;
  CHECK(setrlimit(resource, &limit) == 0);
}

// Returns how many it got.
static inline int TakeAllFds(void) {
  int count = 0;
  while (OpenNull() >= 0) ++count;
  CHECK(errno == EMFILE);
  return count;
}

static inline void AwaitSuccess(pid_t child) {
  int status = 0;
  CHECK(child > 0);
  while (waitpid(child, &status, 0) != child) CHECK(errno == EINTR);
  CHECK(status == 0);
}
