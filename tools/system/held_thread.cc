#include "tools/system/held_thread.h"

#include <cpuid.h>
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstring>

#include "tools/system/file.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

using namespace std::string_view_literals;
using Outcome = HeldThread::Outcome;

constexpr std::string_view kSyscallAndReturn = "\x0f\x05\xc3"sv;
constexpr std::string_view kSigreturn = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"sv;
constexpr std::string_view kShortSigreturn = "\xb8\x0f\x00\x00\x00\x0f\x05"sv;
constexpr uint64_t kSyscallSize = 2;
constexpr uint64_t kRedZone = 128;
constexpr uint64_t kDirectionFlag = 0x400;
constexpr uint64_t kNoSyscall = UINT64_MAX;
constexpr uint64_t kLongestStop = 5'000'000'000;
constexpr int kSyscallStop = SIGTRAP | 0x80;

// The kernel's own results for a call that a signal or a stop interrupted.
constexpr long kRestart = -512;
constexpr long kAlwaysRestart = -513;
constexpr long kRestartUnlessHandled = -514;
constexpr long kRestartWithTimeLeft = -516;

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

// The XSAVE area, in the form that rt_sigreturn takes for more than the legacy registers.
std::string FramedVectorState(std::string state) {
  constexpr size_t kSoftwareBytes = 464;
  constexpr size_t kHeader = 512;
  constexpr uint32_t kLeastSize = 576;
  if (state.size() < kLeastSize) return state.replace(kSoftwareBytes, 4, 4, '\0');
  uint64_t in_use = 0;
  memcpy(&in_use, &state[kHeader], sizeof in_use);
  // ptrace leaves room for all that the processor has, which is more than a thread may restore.
  uint32_t size = kLeastSize;
  for (unsigned feature = 2; feature < 63; ++feature) {
    if ((in_use >> feature & 1) == 0) continue;
    std::array<unsigned, 4> where = {};
    __cpuid_count(0xd, feature, where[0], where[1], where[2], where[3]);
    size = std::max(size, where[1] + where[0]);
  }
  const uint32_t end_mark = FP_XSTATE_MAGIC2;
  const _fpx_sw_bytes description = {FP_XSTATE_MAGIC1, size + uint32_t{sizeof end_mark}, in_use | 3,
                                     size};
  state.resize(size + sizeof end_mark);
  memcpy(&state[kSoftwareBytes], &description, sizeof description);
  memcpy(&state[size], &end_mark, sizeof end_mark);
  return state;
}

ucontext_t ContextOf(const user_regs_struct& r, uint64_t mask, uint64_t vector_state) {
  constexpr uint64_t kXstateAndStackSegment = 7;
  constexpr int kInvalidFlags = 0x7f;  // So that the thread's signal stack stays as it is.
  ucontext_t context = {.uc_flags = kXstateAndStackSegment,
                        .uc_stack = {.ss_flags = kInvalidFlags}};
  const std::array<uint64_t, REG_CSGSFS + 1> registers = {r.r8,
                                                          r.r9,
                                                          r.r10,
                                                          r.r11,
                                                          r.r12,
                                                          r.r13,
                                                          r.r14,
                                                          r.r15,
                                                          r.rdi,
                                                          r.rsi,
                                                          r.rbp,
                                                          r.rbx,
                                                          r.rdx,
                                                          r.rax,
                                                          r.rcx,
                                                          r.rsp,
                                                          r.rip,
                                                          r.eflags,
                                                          r.cs | r.ss << 48};
  memcpy(context.uc_mcontext.gregs, registers.data(), sizeof registers);
  context.uc_mcontext.fpregs = std::bit_cast<fpregset_t>(vector_state);  // The target's address.
  memcpy(&context.uc_sigmask, &mask, sizeof mask);
  return context;
}

// After an earlier stop the kernel names only restart_syscall, but the code tells what it stands
// for.
uint64_t OriginalCall(const user_regs_struct& registers, const File& memory) {
  constexpr size_t kMoveSize = 5;
  if (registers.orig_rax != SYS_restart_syscall) return registers.orig_rax;
  const std::string move = memory.Read(registers.rip - kSyscallSize - kMoveSize, kMoveSize);
  for (const int number : {SYS_nanosleep, SYS_clock_nanosleep, SYS_poll, SYS_futex}) {
    if (move == std::string{'\xb8', static_cast<char>(number), 0, 0, 0}) return number;
  }
  return SYS_restart_syscall;
}

int VectorSet(const std::string& state) { return state.size() > 512 ? NT_X86_XSTATE : NT_PRFPREG; }

}  // namespace

Gadgets Gadgets::In(const RemoteModule& libc) {
  const uint64_t usual = libc.FindCode(kSigreturn);
  return {libc.FindCode(kSyscallAndReturn), usual != 0 ? usual : libc.FindCode(kShortSigreturn)};
}

bool Gadgets::StillIn(const File& memory) const {
  return sigreturn != 0 &&
         memory.Read(syscall_and_return, kSyscallAndReturn.size()) == kSyscallAndReturn;
}

HeldThread::~HeldThread() {
  if (!stopped_) return;
  // Without these, a signal that came meanwhile would be handled before the call and not end it.
  if (returned_ && blocked()) {
    static_cast<long>(saved_.rax) == kRestartWithTimeLeft ? ResumeWithTimeLeft()
                                                          : ResumeAsInterrupted();
  }
  const bool has_signal = stop_ < NSIG;
  ptrace(PTRACE_DETACH, tid_, 0, static_cast<long>(has_signal ? stop_ : 0));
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
      stopped_ = ptrace(PTRACE_GETREGS, tid_, 0, &now_) == 0;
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
  ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
  if (const Outcome outcome = Await(deadline); outcome != Outcome::kDone) return outcome;
  saved_ = now_;
  if (static_cast<long>(saved_.rax) == -EINTR && syscall() &&
      std::ranges::find(kFailAfterStop, *syscall()) != kFailAfterStop.end()) {
    saved_.rax = kRestartUnlessHandled;
    ptrace(PTRACE_SETREGS, tid_, 0, &saved_);
  }
  return stop_ >> 8 == PTRACE_EVENT_STOP ? Outcome::kDone : Outcome::kBusy;
}

std::optional<long> HeldThread::syscall() const {
  const auto number = static_cast<long>(saved_.orig_rax);
  return number >= 0 ? std::optional(number) : std::nullopt;
}

uint64_t HeldThread::argument(size_t index) const {
  return std::array{saved_.rdi, saved_.rsi, saved_.rdx, saved_.r10, saved_.r8, saved_.r9}[index];
}

bool HeldThread::blocked() const {
  const auto result = static_cast<long>(saved_.rax);
  return syscall() && (result == kRestart || result == kAlwaysRestart ||
                       result == kRestartUnlessHandled || result == kRestartWithTimeLeft);
}

bool HeldThread::Borrow(const File& memory, const Gadgets& gadgets) {
  gadgets_ = gadgets;
  for (const long set : {NT_X86_XSTATE, NT_PRFPREG}) {
    vector_state_.resize(kStateSize);
    iovec buffer = {vector_state_.data(), vector_state_.size()};
    vector_state_.resize(ptrace(PTRACE_GETREGSET, tid_, set, &buffer) == 0 ? buffer.iov_len : 0);
    if (!vector_state_.empty()) break;
  }
  if (vector_state_.empty() || ptrace(PTRACE_GETSIGMASK, tid_, sizeof mask_, &mask_) != 0)
    return false;
  // rt_sigreturn forgets how much of a wait was left, so on that path the call starts over.
  user_regs_struct resumed = saved_;
  if (blocked()) {
    resumed.rax = OriginalCall(saved_, memory);
    resumed.rip -= kSyscallSize;
  }
  const std::string vectors = FramedVectorState(vector_state_);
  const uint64_t vectors_at = (saved_.rsp - kRedZone - vectors.size()) & ~uint64_t{63};
  const ucontext_t context = ContextOf(resumed, mask_, vectors_at);
  const uint64_t context_at = (vectors_at - sizeof context) & ~uint64_t{15};
  frame_ = context_at - sizeof gadgets.sigreturn;
  return saved_.rsp - frame_ <= kStateSize && memory.Write(vectors_at, vectors) &&
         memory.Write(context_at, BytesOf(context)) &&
         memory.Write(frame_, BytesOf(gadgets.sigreturn));
}

// The registers change first, since it is the frame that restores the mask.
bool HeldThread::Redirect(user_regs_struct registers, uint64_t address) {
  registers.rip = address;
  registers.rsp = frame_;
  registers.orig_rax = kNoSyscall;
  registers.eflags &= ~kDirectionFlag;
  uint64_t mask = UINT64_MAX;
  for (const int signal : kCannotWait) mask &= ~(uint64_t{1} << (signal - 1));
  return ptrace(PTRACE_SETREGS, tid_, 0, &registers) == 0 &&
         ptrace(PTRACE_SETSIGMASK, tid_, sizeof mask, &mask) == 0;
}

Outcome HeldThread::RunToSyscall(uint64_t deadline) {
  for (;;) {
    if (ptrace(PTRACE_SYSCALL, tid_, 0, static_cast<long>(stop_ < NSIG ? stop_ : 0)) != 0)
      return Outcome::kGone;
    const Outcome outcome = Await(deadline);
    if (outcome != Outcome::kDone || stop_ == kSyscallStop) return outcome;
  }
}

std::optional<long> HeldThread::Syscall(long number, const std::array<uint64_t, 6>& arguments,
                                        uint64_t deadline) {
  user_regs_struct registers = saved_;
  registers.rax = number;
  std::tie(registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9) =
      std::tuple_cat(arguments);
  if (!Redirect(registers, gadgets_.syscall_and_return)) return std::nullopt;
  // It stops on the way in and on the way out, and perhaps in a handler of a signal that came.
  for (int stops = 0; stops < 2;) {
    if (RunToSyscall(deadline) != Outcome::kDone) return std::nullopt;
    if (now_.rsp == frame_ && static_cast<long>(now_.orig_rax) == number) ++stops;
  }
  return static_cast<long>(now_.rax);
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
  if (!Redirect(saved_, function)) return Outcome::kGone;
  while (!returned_) {
    if (const Outcome outcome = RunToSyscall(deadline); outcome != Outcome::kDone) return outcome;
    returned_ = now_.orig_rax == SYS_rt_sigreturn && now_.rsp == frame_ + sizeof frame_;
  }
  return Outcome::kDone;
}

// Stops it again on its way out of rt_sigreturn, just where it was first stopped.
void HeldThread::ResumeAsInterrupted() {
  if (ptrace(PTRACE_INTERRUPT, tid_, 0, 0) != 0 || ptrace(PTRACE_CONT, tid_, 0, 0) != 0) return;
  Await(MonotonicNow() + kLongestStop);
  if (stopped_ && now_.rsp == saved_.rsp && now_.rip == saved_.rip - kSyscallSize)
    ptrace(PTRACE_SETREGS, tid_, 0, &saved_);
}

// The thread is about to enter rt_sigreturn, which would forget the time, and enters the rest of
// its own call instead.
void HeldThread::ResumeWithTimeLeft() const {
  user_regs_struct registers = saved_;
  registers.orig_rax = SYS_restart_syscall;
  iovec vectors = {const_cast<char*>(vector_state_.data()), vector_state_.size()};
  if (ptrace(PTRACE_SETREGSET, tid_, static_cast<long>(VectorSet(vector_state_)), &vectors) == 0 &&
      ptrace(PTRACE_SETSIGMASK, tid_, sizeof mask_, &mask_) == 0) {
    ptrace(PTRACE_SETREGS, tid_, 0, &registers);
  }
}

}  // namespace gputrace
