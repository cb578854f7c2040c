/* Valid as C89 and as C++. It says the same for each line of its input. */
#include <errno.h>
#include <stdio.h>

#include "gputrace.h"

int main(void) {
  char line[16];
  puts("ready");
  while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) {
    uint64_t eval;
    errno = EDOM;
    gputrace_mark("epoch 3");
    eval = gputrace_scope_begin("eval");
    {
#ifdef __cplusplus
      const gputrace::Scope inner("inner");
#endif
      gputrace_mark(line[0] == '\n' ? "plain" : NULL);
    }
    gputrace_scope_end(eval);
    printf("%s, errno %s\n", eval ? "traced" : "untraced", errno == EDOM ? "kept" : "lost");
  }
  return 0;
}
