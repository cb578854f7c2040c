// One busy thread after another is parked in a signal handler, mostly inside a hook, until one
// finds no lane left. As it waits, the process is stopped for longer than any wait of the tracer's.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "tests/library/check.h"

enum { kThreads = 1500, kStackSize = 128 << 10, kPolls = 2000 };

static sem_t begin, parked, go_on;
static atomic_long pairs;
static atomic_int done;
static _Atomic(pthread_t) latest;

static void Park(int signal) {
  (void)signal;
  sem_post(&parked);
  while (sem_wait(&go_on) != 0) {
  }
}

static void* Work(void* unused) {
  while (sem_wait(&begin) != 0) {
  }
  latest = pthread_self();
  while (!done) {
    free(malloc(1));
    ++pairs;
  }
  return unused;
}

static int GetsOn(void) {
  const long before = pairs;
  sem_post(&begin);
  for (int i = 0; i < kPolls && pairs == before; ++i) usleep(50);
  return pairs != before;
}

int main(void) {
  int told[2];
  char byte = 0;
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, told) == 0);
  if (fork() == 0) {
    close(told[0]);
    CHECK(read(told[1], &byte, 1) == 1 && kill(getppid(), SIGSTOP) == 0);
    usleep(2500000);
    _exit(kill(getppid(), SIGCONT));
  }
  close(told[1]);

  static pthread_t threads[kThreads];
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, kStackSize);
  CHECK(sem_init(&begin, 0, 0) == 0 && sem_init(&parked, 0, 0) == 0 && sem_init(&go_on, 0, 0) == 0);
  signal(SIGUSR1, Park);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_create(&threads[i], &small, Work, NULL) == 0);

  for (int i = 0; i < kThreads && GetsOn(); ++i)
    CHECK(pthread_kill(latest, SIGUSR1) == 0 && sem_wait(&parked) == 0);
  // Neither call may need a lane. The second returns when the child has ended.
  CHECK(write(told[0], &byte, 1) == 1 && read(told[0], &byte, 1) == 0);
  usleep(50000);

  done = 1;
  for (int i = 0; i < kThreads; ++i) CHECK(sem_post(&go_on) == 0 && sem_post(&begin) == 0);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  printf("%d\n", kThreads);
}
