#include "tools/system/held_thread.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "tools/system/file.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

using Outcome = HeldThread::Outcome;

// These fail with EINTR after a mere stop, as signal(7) says; the socket calls if they have a
// timeout. They have done nothing by then.
constexpr long kEpollPwait2 = 441;
constexpr std::array<long, 19> kFailAfterStop = {
    SYS_epoll_wait, SYS_epoll_pwait,  kEpollPwait2, SYS_rt_sigtimedwait, SYS_semop,
    SYS_semtimedop, SYS_io_getevents, SYS_read,     SYS_readv,           SYS_write,
    SYS_writev,     SYS_accept,       SYS_accept4,  SYS_connect,         SYS_recvfrom,
    SYS_recvmsg,    SYS_recvmmsg,     SYS_sendto,   SYS_sendmsg};

// A fault must not find its signal blocked. glibc's signal for setuid is sent under a lock that
// dlopen takes too.
constexpr int kSetXid = 33;
constexpr std::array kCannotWait = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, kSetXid};

}  // namespace

HeldThread::~HeldThread() {
  if (!stopped_) return;
  if (blocked_) Resume();
  ptrace(PTRACE_DETACH, tid_, 0, signal());
}

bool HeldThread::FailsAfterStop(long call) { return std::ranges::count(kFailAfterStop, call) != 0; }

std::string HeldThread::ReadSet(int set) const {
  std::string bytes(kStateSize, '\0');
  iovec buffer = {bytes.data(), bytes.size()};
  bytes.resize(ptrace(PTRACE_GETREGSET, tid_, long{set}, &buffer) == 0 ? buffer.iov_len : 0);
  return bytes;
}

bool HeldThread::WriteSet(int set, std::string_view bytes) const {
  iovec buffer = {const_cast<char*>(bytes.data()), bytes.size()};
  return ptrace(PTRACE_SETREGSET, tid_, long{set}, &buffer) == 0;
}

bool HeldThread::SetRegisters(const KernelRegisters& registers) const {
  return WriteSet(NT_PRSTATUS, BytesOf(registers));
}

bool HeldThread::SetMask(uint64_t mask) const {
  return ptrace(PTRACE_SETSIGMASK, tid_, sizeof mask, &mask) == 0;
}

// A stop that is not reaped keeps its signal, should this process die before passing it on.
Outcome HeldThread::Await(uint64_t deadline) {
  constexpr long kLongestPause = 2'000'000;
  stopped_ = false;
  for (timespec pause = {.tv_nsec = 10'000};; nanosleep(&pause, nullptr)) {
    siginfo_t info = {};
    if (waitid(P_PID, tid_, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
      return Outcome::kGone;
    if (info.si_pid != 0 && info.si_code != CLD_TRAPPED) {
      waitpid(tid_, nullptr, WNOHANG | __WALL);  // Its parent learns of it only then.
      return Outcome::kGone;
    }
    if (info.si_pid != 0) {
      stop_ = info.si_status;
      stopped_ = ReadSet(NT_PRSTATUS).copy(reinterpret_cast<char*>(&now_), sizeof now_) != 0;
      if (!stopped_) return Outcome::kGone;
      const bool group_stop = stop_ >> 8 == PTRACE_EVENT_STOP && (stop_ & 0xff) != SIGTRAP;
      return group_stop ? Outcome::kStopped : Outcome::kDone;
    }
    if (MonotonicNow() > deadline) return Outcome::kTimedOut;
    pause.tv_nsec = std::min(pause.tv_nsec * 2, kLongestPause);
  }
}

Outcome HeldThread::Stop(uint64_t deadline) {
  if (ptrace(PTRACE_SEIZE, tid_, 0, PTRACE_O_TRACESYSGOOD) != 0)
    return errno == ESRCH ? Outcome::kGone : Outcome::kForbidden;
  sleeps_before_ = ProcStatus(tid_).Number("voluntary_ctxt_switches");
  const auto before = BlockedCall::Of(tid_, tid_);
  ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
  if (const Outcome outcome = Await(deadline); outcome != Outcome::kDone) return outcome;
  saved_ = now_;
  Examine(before);
  return stop_ >> 8 == PTRACE_EVENT_STOP ? Outcome::kDone : Outcome::kBusy;
}

bool HeldThread::Borrow(const File& memory, const Gadgets& gadgets) {
  gadgets_ = gadgets;
  return ptrace(PTRACE_GETSIGMASK, tid_, sizeof mask_, &mask_) == 0 && WriteFrame(memory);
}

// The registers change first, since it is the frame that restores the mask.
bool HeldThread::Redirect(const KernelRegisters& registers) {
  uint64_t mask = UINT64_MAX;
  for (const int signal : kCannotWait) mask &= ~(uint64_t{1} << (signal - 1));
  borrowed_ = true;
  return SetRegisters(registers) && SetMask(mask);
}

Outcome HeldThread::RunToSyscall(uint64_t deadline) {
  for (;;) {
    if (ptrace(PTRACE_SYSCALL, tid_, 0, signal()) != 0) return Outcome::kGone;
    const Outcome outcome = Await(deadline);
    if (outcome != Outcome::kDone || AtSyscall()) return outcome;
  }
}

std::optional<long> HeldThread::Syscall(long number, const std::array<uint64_t, 6>& arguments,
                                        uint64_t deadline) {
  if (!Redirect(ForSyscall(number, arguments))) return std::nullopt;
  // It stops on the way in and on the way out, and perhaps in a handler of a signal that came.
  for (int stops = 0; stops < 2;) {
    if (RunToSyscall(deadline) != Outcome::kDone) return std::nullopt;
    if (IsOwnSyscall(number)) ++stops;
  }
  return Result();
}

bool HeldThread::Poke(uint64_t address, std::string_view bytes) const {
  for (size_t at = 0; at < bytes.size(); at += sizeof(long)) {
    long word = 0;
    memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    if (ptrace(PTRACE_POKETEXT, tid_, address + at, word) != 0) return false;
  }
  return true;
}

Outcome HeldThread::Call(uint64_t function, uint64_t deadline) {
  if (!Redirect(ForCall(function))) return Outcome::kGone;
  while (!returned_) {
    if (const Outcome outcome = RunToSyscall(deadline); outcome != Outcome::kDone) return outcome;
    returned_ = IsOwnSyscall(SYS_rt_sigreturn);
  }
  return Outcome::kDone;
}

}  // namespace gputrace
