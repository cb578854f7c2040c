#include <dirent.h>

#include "tests/library/random_calls/actor.h"

static long out;

static void Put(const char* text, long size) {
  CHECK(Unseen(SYS_write, out, (long)text, size) == size);
}

static void PutFds(void) {
  static char entries[1 << 16] __attribute__((aligned(8)));
  const long folder = OpenUnseen("/proc/self/fd", O_RDONLY);
  const long size = Unseen(SYS_getdents64, folder, (long)entries, sizeof entries);
  for (long at = 0; at < size;) {
    const struct dirent64* entry = (void*)(entries + at);
    at += entry->d_reclen;
    char target[256] = "";
    char line[600];
    const int fd = atoi(entry->d_name);
    if (readlinkat((int)folder, entry->d_name, target, sizeof target - 1) < 0) continue;
    if (fd != folder && fd != out) Put(line, sprintf(line, "fd %d %s\n", fd, target));
  }
  Unseen(SYS_close, folder, 0, 0);
}

static void PutMappings(void) {
  char text[kPage];
  const long maps = OpenUnseen("/proc/self/maps", O_RDONLY);
  for (long size; (size = Unseen(SYS_read, maps, (long)text, sizeof text)) > 0;) Put(text, size);
  Unseen(SYS_close, maps, 0, 0);
}

void Testify(void) {
  char path[32];
  sprintf(path, "witness.%d", getpid());
  out = OpenUnseen(path, O_WRONLY | O_CREAT | O_APPEND);
  Put("image\n", 6);
  PutFds();
  PutMappings();
  Unseen(SYS_close, out, 0, 0);
}
