// Every way to get or drop an fd. Some fail, by chance or for want of a kernel feature.
#include <dirent.h>
#include <pty.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/pidfd.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>

#include "tests/library/random_calls/actor.h"

int FortifiedOpen(const char* path, int flags) __asm__("__open_2");
int FortifiedOpen64(const char* path, int flags) __asm__("__open64_2");
int FortifiedOpenAt(int at, const char* path, int flags) __asm__("__openat_2");
int FortifiedOpenAt64(int at, const char* path, int flags) __asm__("__openat64_2");

// Each actor has a band of numbers that no other gets, in which it can close ranges.
enum { kFirstBand = 900, kBandSize = 16 };

static void Keep(struct Actor* actor, long fd) {
  if (fd >= 0) actor->fds[actor->fd_count++] = (int)fd;
}

static void KeepPair(struct Actor* actor, long result, const int* fds) {
  for (int i = 0; i < 2 && result == 0; ++i) Keep(actor, fds[i]);
}

static int Any(struct Actor* actor) {
  return actor->fd_count == 0 ? -1 : actor->fds[Below(actor, actor->fd_count)];
}

static int Take(struct Actor* actor) {
  if (actor->fd_count == 0) return -1;
  int* chosen = &actor->fds[Below(actor, actor->fd_count)];
  const int fd = *chosen;
  *chosen = actor->fds[--actor->fd_count];
  return fd;
}

static const char* AnyPath(struct Actor* actor) {
  static const char* const paths[] = {"/dev/null", ".", "file", "/dev/shm/file", "absent/file"};
  return paths[Below(actor, COUNT(paths))];
}

// clang-format off
static long OpenByPath(struct Actor* actor, int flags) {
  const char* path = AnyPath(actor);
  char name[] = "temporary.XXXXXX";
  switch (Below(actor, 19)) {
    case 0: return open(path, flags);
    case 1: return open64(path, flags | O_CREAT, 0600);
    case 2: return openat(AT_FDCWD, path, flags);
    case 3: return openat64(Any(actor), path, flags);
    case 4: return creat(path, 0600);
    case 5: return creat64(path, 0600);
    case 6: return FortifiedOpen(path, flags);
    case 7: return FortifiedOpen64(path, flags);
    case 8: return FortifiedOpenAt(AT_FDCWD, path, flags);
    case 9: return FortifiedOpenAt64(AT_FDCWD, path, flags);
    case 10: return mkstemp(name);
    case 11: return mkostemp64(name, flags);
    case 12: return mkstemps(name, 0);
    case 13: return mkostemps(name, 0, flags);
    case 14: return shm_open("/file", flags | O_RDWR | O_CREAT, 0600);
    case 15: return open(".", flags | O_RDWR | O_TMPFILE, 0600);
#ifdef SYS_open
    case 16: return syscall(SYS_open, path, flags);
#endif
    case 17: return syscall(SYS_openat, AT_FDCWD, path, flags);
    default: return syscall(SYS_openat2, AT_FDCWD, path, (long[3]){flags}, sizeof(long[3]));
  }
}

static long OpenObject(struct Actor* actor, int flags) {
  static const sigset_t none;
  switch (Below(actor, 19)) {
    case 0: return socket(AF_UNIX, SOCK_DGRAM | flags, 0);
    case 1: return socket(-1, SOCK_DGRAM, 0);
    case 2: return eventfd(0, flags);
    case 3: return epoll_create(1);
    case 4: return epoll_create1(flags);
    case 5: return timerfd_create(CLOCK_MONOTONIC, flags);
    case 6: return signalfd(-1, &none, flags);
    case 7: return memfd_create("memory", flags != 0 ? MFD_CLOEXEC : 0);
    case 8: return pidfd_open(getpid(), 0);
    case 9: return posix_openpt(O_RDWR | O_NOCTTY | flags);
    case 10: return syscall(SYS_socket, AF_UNIX, SOCK_STREAM | flags, 0);
    case 11: return syscall(SYS_eventfd2, 0, flags);
    case 12: return syscall(SYS_epoll_create1, flags);
    case 13: return syscall(SYS_timerfd_create, CLOCK_MONOTONIC, flags);
#ifdef SYS_open
    case 14: return syscall(SYS_signalfd, -1, &none, 8);
#endif
    case 15: return syscall(SYS_signalfd4, -1, &none, 8, flags);
    case 16: return syscall(SYS_memfd_create, "memory", 0);
    case 17: return syscall(SYS_pidfd_open, getpid(), 0);
    // Rarely: a user has few of these, and closing one is slow.
    default: return Below(actor, 4) != 0 ? -1 : flags != 0 ? inotify_init1(flags) : inotify_init();
  }
}

static void OpenPair(struct Actor* actor, int flags) {
  int fds[2];
  switch (Below(actor, 7)) {
    case 0: KeepPair(actor, pipe(fds), fds); break;
    case 1: KeepPair(actor, pipe2(fds, flags), fds); break;
    case 2: KeepPair(actor, socketpair(AF_UNIX, SOCK_STREAM | flags, 0, fds), fds); break;
    case 3: KeepPair(actor, openpty(&fds[0], &fds[1], NULL, NULL, NULL), fds); break;
#ifdef SYS_open
    case 4: KeepPair(actor, syscall(SYS_pipe, fds), fds); break;
#endif
    case 5: KeepPair(actor, syscall(SYS_pipe2, fds, flags), fds); break;
    default: KeepPair(actor, syscall(SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, fds), fds);
  }
}

static void Duplicate(struct Actor* actor, int flags) {
  const int fd = Any(actor);
  switch (Below(actor, 10)) {
    case 0: Keep(actor, dup(fd)); break;
    case 1: Keep(actor, fcntl(fd, F_DUPFD, Below(actor, 100))); break;
    case 2: Keep(actor, fcntl64(fd, F_DUPFD_CLOEXEC, 0)); break;
    case 3: Keep(actor, syscall(SYS_dup, fd)); break;
    case 4: Keep(actor, syscall(SYS_fcntl, fd, F_DUPFD, 0)); break;
    case 5: dup2(fd, Any(actor)); break;
    case 6: dup3(fd, Any(actor), flags); break;
#ifdef SYS_open
    case 7: syscall(SYS_dup2, fd, Any(actor)); break;
#endif
    case 8: dup2(-1, fd); break;
    default: fcntl(fd, F_SETFD, flags != 0 ? FD_CLOEXEC : 0);
  }
}

static void CloseRange(struct Actor* actor) {
  const int band = kFirstBand + actor->index * kBandSize;
  for (int i = 0; i < 4; ++i) dup2(Any(actor), band + Below(actor, kBandSize));
  const int first = band + Below(actor, kBandSize);
  const int last = band + Below(actor, kBandSize);
  switch (Below(actor, 4)) {
    case 0: close_range(first, last, 0); break;
    case 1: close_range(first, last, CLOSE_RANGE_CLOEXEC); break;
    case 2: close_range(first, last, -1); break;
    default: syscall(SYS_close_range, first, last, 0);
  }
}

static FILE* OpenStream(struct Actor* actor) {
  switch (Below(actor, 4)) {
    case 0: return fopen(AnyPath(actor), "r");
    case 1: return fopen64(AnyPath(actor), "ae");
    case 2: return tmpfile();
    default: return fdopen(OpenNull(), "r");
  }
}
// clang-format on

// A stream that is left open gives up its fd, and is never used again.
static void UseStream(struct Actor* actor) {
  FILE* stream = OpenStream(actor);
  if (stream != NULL && Below(actor, 3) == 0) {
    stream = freopen(Below(actor, 4) == 0 ? NULL : AnyPath(actor), "r", stream);
  }
  if (stream == NULL) return;
  if (Below(actor, 2) == 0) {
    fclose(stream);
  } else {
    Keep(actor, fileno(stream));
  }
}

static void UseFolder(struct Actor* actor) {
  DIR* folder = opendir(AnyPath(actor));
  if (folder == NULL) return;
  if (Below(actor, 2) == 0) {
    closedir(folder);
  } else {
    Keep(actor, dirfd(folder));
  }
}

static void Accept(struct Actor* actor, int flags) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  socklen_t size = sizeof address;
  const int server = socket(AF_UNIX, SOCK_STREAM, 0);
  const int client = socket(AF_UNIX, SOCK_STREAM, 0);
  CHECK(bind(server, (void*)&address, sizeof address.sun_family) == 0 && listen(server, 1) == 0);
  CHECK(getsockname(server, (void*)&address, &size) == 0);
  CHECK(connect(client, (void*)&address, size) == 0);
  Keep(actor, flags != 0 ? accept4(server, NULL, NULL, flags) : accept(server, NULL, NULL));
  close(server);
  close(client);
}

// The receiver sometimes has room for only two of the three.
static void Pass(struct Actor* actor, int flags) {
  if (actor->fd_count == 0) return;
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int[3]))];
  } control = {{CMSG_LEN(sizeof(int[3])), SOL_SOCKET, SCM_RIGHTS}};
  int* fds = (int*)CMSG_DATA(&control.header);
  for (int i = 0; i < 3; ++i) fds[i] = Any(actor);
  struct mmsghdr batch = {{.msg_control = &control, .msg_controllen = sizeof control}};
  struct msghdr* message = &batch.msg_hdr;
  CHECK(sendmsg(ends[0], message, 0) == 0);
  if (Below(actor, 3) == 0) message->msg_controllen = CMSG_SPACE(sizeof(int[2]));
  const int receiving = flags != 0 ? MSG_CMSG_CLOEXEC : 0;
  const int way = Below(actor, 3);
  if (way == 0) CHECK(recvmsg(ends[1], message, receiving) == 0);
  if (way == 1) CHECK(recvmmsg(ends[1], &batch, 1, receiving, NULL) == 1);
  if (way == 2) CHECK(syscall(SYS_recvmsg, ends[1], message, receiving) == 0);
  for (size_t i = 0; CMSG_LEN(i * sizeof(int)) < control.header.cmsg_len; ++i) Keep(actor, fds[i]);
  close(ends[0]);
  close(ends[1]);
}

// glibc does not reset popen's lock in a forked child.
static void RunCommand(void) {
  pthread_rwlock_rdlock(&no_fork);
  CHECK(pclose(popen(":", "r")) == 0);
  pthread_rwlock_unlock(&no_fork);
}

void ChangeFds(struct Actor* actor) {
  const int flags = Below(actor, 2) * O_CLOEXEC;
  if (Below(actor, 2000) == 0) RunCommand();
  // clang-format off
  switch (actor->fd_count > kMaxFds - 4 ? Below(actor, 2) : Below(actor, 14)) {
    case 0: close(Take(actor)); break;
    case 1: syscall(SYS_close, Take(actor)); break;
    case 2: case 3: Keep(actor, OpenByPath(actor, flags)); break;
    case 4: case 5: Keep(actor, OpenObject(actor, flags)); break;
    case 6: OpenPair(actor, flags); break;
    case 7: case 8: Duplicate(actor, flags); break;
    case 9: CloseRange(actor); break;
    case 10: UseStream(actor); break;
    case 11: UseFolder(actor); break;
    case 12: Accept(actor, flags); break;
    default: Pass(actor, flags);
  }
  // clang-format on
}
