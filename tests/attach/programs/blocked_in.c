// Usage: blocked_in CALL. Waits in that call, which must end only as the test ends it: by input, or
// by SIGUSR1. Its errno, signal mask and signal stack must be as they were.
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <time.h>

#include "tests/attach/programs/steered.h"

enum { kHour = 3600 };

static volatile sig_atomic_t signalled;
static char signal_stack[1 << 16];

static void Note(int signal) { signalled = signal; }

static void Interrupted(int result) {
  CHECK(result == -1 && errno == EINTR && signalled);
  errno = EDOM;
}

// The lock is held by a child, so that this process has no other thread to borrow.
static pthread_mutex_t* LockedUntilInput(void) {
  pthread_mutex_t* lock =
      mmap(NULL, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_mutexattr_t shared;
  pthread_mutexattr_init(&shared);
  pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_mutex_init(lock, &shared);
  if (fork() == 0) {
    pthread_mutex_lock(lock);
    AwaitLine();
    _exit(pthread_mutex_unlock(lock));
  }
  while (pthread_mutex_trylock(lock) == 0) {
    pthread_mutex_unlock(lock);
    usleep(1000);
  }
  return lock;
}

static void Wait(const char* call) {
  sigset_t wakes;
  sigemptyset(&wakes);
  sigaddset(&wakes, SIGUSR1);
  const int poller = epoll_create1(0);
  struct epoll_event event = {.events = EPOLLIN};
  CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, STDIN_FILENO, &event) == 0);
  pthread_mutex_t* lock = strcmp(call, "lock") == 0 ? LockedUntilInput() : NULL;
  const int masks = strncmp(call, "sig", 3) == 0;
  if (masks) sigprocmask(SIG_BLOCK, &wakes, NULL);
  errno = EDOM;
  Ready();
  if (lock != NULL) {
    CHECK(pthread_mutex_lock(lock) == 0);
  } else if (strcmp(call, "read") == 0) {
    AwaitLine();
  } else if (strcmp(call, "poll") == 0) {
    CHECK(poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, kHour * 1000) == 1);
  } else if (strcmp(call, "epoll_wait") == 0) {
    CHECK(epoll_wait(poller, &event, 1, -1) == 1);
  } else if (strcmp(call, "nanosleep") == 0) {
    Interrupted(nanosleep(&(struct timespec){kHour, 0}, NULL));
  } else if (strcmp(call, "pause") == 0) {
    Interrupted(pause());
  } else if (strcmp(call, "sigwaitinfo") == 0) {
    CHECK(sigwaitinfo(&wakes, NULL) == SIGUSR1);
  } else {
    sigset_t none;
    sigemptyset(&none);
    Interrupted(sigsuspend(&none));
  }
  CHECK(errno == EDOM);
  sigset_t now;
  sigprocmask(SIG_UNBLOCK, &wakes, &now);
  CHECK(sigismember(&now, SIGUSR1) == masks);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = Note}, NULL);
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGUSR2);
  sigprocmask(SIG_SETMASK, &mask, NULL);
  Wait(argv[1]);
  sigprocmask(SIG_SETMASK, NULL, &mask);
  for (int signal = 1; signal < SIGRTMAX; ++signal) {
    CHECK(sigismember(&mask, signal) == (signal == SIGUSR2));
  }
  stack_t stack;
  CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == signal_stack);
  Plant("/dev/zero");
  return 0;
}
