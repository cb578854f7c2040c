#include "interpose/signals/mapped_access.h"

#include <array>
#include <cstring>

#include "interpose/signals/bus_action.h"
#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

constexpr uint64_t BitOf(int signal) { return uint64_t{1} << (signal - 1); }

// No program has this mask: libc keeps two signals for itself, and never lets them be blocked. With
// all others blocked, no handler sees it or jumps out of it.
constexpr uint64_t kOnlyBusOpen = ~(BitOf(SIGBUS) | BitOf(SIGKILL) | BitOf(SIGSTOP));
constexpr uint64_t kTrustedFor = kMillisecond;

// All of a siginfo_t that a sender fills. It is in force if it begins with SIGBUS.
using SentSignal = std::array<int, 8>;
// One can be pending for the process, and one for the thread.
enum Addressee { kProcess, kThread };
constinit thread_local std::array<SentSignal, 2> put_off = {};

[[gnu::noinline]] void SendAgain(Addressee to) {
  siginfo_t info = {};
  memcpy(&info, put_off[to].data(), sizeof put_off[to]);
  put_off[to] = {};
  // Only to its own id may a thread send a signal in another's name. It still reaches the process.
  const long thread = Sys(SYS_gettid);
  if (to == kThread) {
    Sys(SYS_rt_tgsigqueueinfo, Sys(SYS_getpid), thread, SIGBUS, &info);
  } else {
    Sys(SYS_rt_sigqueueinfo, thread, SIGBUS, &info);
  }
}

}  // namespace

constinit thread_local uint64_t signals_known_until = 0;

void MappedAccess::Open(uint64_t now) {
  if (!BusIsGuarded()) return;
  if (now >= signals_known_until) {
    MarkContext(false);  // It may be that of the thread that started this one.
    KeepBusGuarded();
    signals_known_until = now + kTrustedFor;
  }
  opened_ =
      Sys(SYS_rt_sigprocmask, SIG_SETMASK, &kOnlyBusOpen, &given_mask_, kKernelSigsetSize) == 0;
}

void MappedAccess::Close() const {
  Sys(SYS_rt_sigprocmask, SIG_SETMASK, &given_mask_, nullptr, kKernelSigsetSize);
  MarkContext((given_mask_ & BitOf(SIGBUS)) == 0);
  for (const Addressee to : {kProcess, kThread}) {
    if (put_off[to][0] == SIGBUS) SendAgain(to);
  }
}

bool PutOffIfInAccess(const siginfo_t& info, const ucontext_t& interrupted) {
  if (memcmp(&interrupted.uc_sigmask, &kOnlyBusOpen, sizeof kOnlyBusOpen) != 0) return false;
  SentSignal& kept = put_off[info.si_code == SI_TKILL || info.si_code > 0 ? kThread : kProcess];
  if (kept[0] != SIGBUS) memcpy(kept.data(), &info, sizeof kept);
  return true;
}

}  // namespace gputrace::interpose
