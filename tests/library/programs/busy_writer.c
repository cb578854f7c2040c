// Makes a few MiB of records here and in a child, after causing the trouble that is named.
// Usage: busy_writer [deleted|address-space|closed-stderr]

#include "tests/library/check.h"

// Even at two bytes a record, more than fits the window that the library maps under an
// address-space limit.
static void Write(void) {
  for (int i = 0; i < 600000; ++i) CHECK(close(dup(1)) == 0);
}

int main(int argc, char** argv) {
  const char* trouble = argc > 1 ? argv[1] : "";
  if (strcmp(trouble, "closed-stderr") == 0) CHECK(close(2) == 0 && creat("data", 0600) == 2);
  if (strcmp(trouble, "deleted") == 0) CHECK(rename(getenv("GPUTRACE_DIR"), "moved") == 0);
  if (strcmp(trouble, "address-space") == 0) SetLimit(RLIMIT_AS, kPage);
  Write();
  const pid_t child = fork();
  if (child == 0) {
    Write();
    _exit(0);
  }
  AwaitSuccess(child);
  CHECK(write(1, "done\n", 5) == 5);
}
