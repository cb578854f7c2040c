// A signal handler makes calls of its own after every instruction of a hook. Prints how many opens
// there were. Only x86-64 lets a program step itself.
#include <signal.h>
#include <ucontext.h>

#include "tests/library/check.h"

#if defined(__x86_64__)
enum { kTrapFlag = 0x100, kRounds = 20 };

static volatile sig_atomic_t stepping;
static volatile long opens;

static void Handle(int signal, siginfo_t* info, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const int saved = errno;
  CHECK(signal == info->si_signo && close(creat("handled", 0600)) == 0);
  ++opens;
  errno = saved;
  // A trap that is blocked kills.
  const int masks = registers[REG_RAX] == SYS_rt_sigprocmask &&
                    memcmp((void*)registers[REG_RIP], "\x0f\x05", 2) == 0;
  registers[REG_EFL] &= ~kTrapFlag;
  if (stepping && !masks) registers[REG_EFL] |= kTrapFlag;
}

int main(void) {
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = Handle, .sa_flags = SA_SIGINFO}, NULL);
  for (int round = 0; round < kRounds; ++round) {
    stepping = round > 0;  // The first binds the functions.
    CHECK(Unseen(SYS_kill, getpid(), SIGTRAP, 0) == 0);
    OpenAndClose();
    stepping = 0;
  }
  printf("%ld\n", opens + kRounds);
}
#else
int main(void) { return 1; }
#endif
