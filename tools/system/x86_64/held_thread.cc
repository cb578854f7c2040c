#include "tools/system/held_thread.h"

#include <cpuid.h>
#include <elf.h>
#include <sys/ptrace.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tools/system/proc.h"

namespace gputrace {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSyscallAndReturn = "\x0f\x05\xc3"sv;
constexpr std::string_view kSigreturn = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"sv;
constexpr std::string_view kShortSigreturn = "\xb8\x0f\x00\x00\x00\x0f\x05"sv;
constexpr uint64_t kSyscallSize = 2;
constexpr uint64_t kRedZone = 128;
constexpr uint64_t kDirectionFlag = 0x400;
constexpr uint64_t kNoSyscall = UINT64_MAX;

// The kernel's own results for a call that a signal or a stop interrupted.
constexpr long kRestart = -512;
constexpr long kAlwaysRestart = -513;
constexpr long kRestartUnlessHandled = -514;
constexpr long kRestartWithTimeLeft = -516;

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

Gadgets Gadgets::In(const RemoteModule& libc, const RemoteModule* /*vdso*/) {
  const uint64_t usual = libc.FindCode(kSigreturn);
  return {libc.FindCode(kSyscallAndReturn), usual != 0 ? usual : libc.FindCode(kShortSigreturn)};
}

bool Gadgets::StillIn(const File& memory) const {
  return sigreturn != 0 &&
         memory.Read(syscall_and_return, kSyscallAndReturn.size()) == kSyscallAndReturn;
}

RegisterValues HeldThread::registers() const {
  const user_regs_struct& r = saved_;
  return {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
          r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip};
}

uint64_t HeldThread::second_argument() const { return saved_.rsi; }

void HeldThread::Examine(const std::optional<BlockedCall>& /*before*/) {
  if (static_cast<long>(saved_.orig_rax) < 0) return;
  syscall_ = static_cast<long>(saved_.orig_rax);
  if (static_cast<long>(saved_.rax) == -EINTR && FailsAfterStop(*syscall_)) {
    saved_.rax = kRestartUnlessHandled;
    SetRegisters(saved_);
  }
  const auto result = static_cast<long>(saved_.rax);
  blocked_ = result == kRestart || result == kAlwaysRestart || result == kRestartUnlessHandled ||
             result == kRestartWithTimeLeft;
}

bool HeldThread::WriteFrame(const File& memory) {
  vector_state_ = ReadSet(NT_X86_XSTATE);
  if (vector_state_.empty()) vector_state_ = ReadSet(NT_PRFPREG);
  if (vector_state_.empty()) return false;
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
  frame_ = context_at - sizeof gadgets_.sigreturn;
  return saved_.rsp - frame_ <= kStateSize && memory.Write(vectors_at, vectors) &&
         memory.Write(context_at, BytesOf(context)) &&
         memory.Write(frame_, BytesOf(gadgets_.sigreturn));
}

user_regs_struct HeldThread::ForCall(uint64_t address) const {
  user_regs_struct registers = saved_;
  registers.rip = address;
  registers.rsp = frame_;
  registers.orig_rax = kNoSyscall;
  registers.eflags &= ~kDirectionFlag;
  return registers;
}

user_regs_struct HeldThread::ForSyscall(long number,
                                        const std::array<uint64_t, 6>& arguments) const {
  user_regs_struct registers = ForCall(gadgets_.syscall_and_return);
  registers.rax = number;
  std::tie(registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9) =
      std::tuple_cat(arguments);
  return registers;
}

// The return into rt_sigreturn has taken its address from the stack.
bool HeldThread::IsOwnSyscall(long number) const {
  return static_cast<long>(now_.orig_rax) == number &&
         now_.rsp == frame_ + (number == SYS_rt_sigreturn ? sizeof frame_ : 0);
}

long HeldThread::Result() const { return static_cast<long>(now_.rax); }

void HeldThread::Resume() {
  if (!returned_) return;
  if (static_cast<long>(saved_.rax) == kRestartWithTimeLeft) {
    // It is about to enter rt_sigreturn, which would forget the time, and enters the rest of its
    // own call instead.
    user_regs_struct registers = saved_;
    registers.orig_rax = SYS_restart_syscall;
    if (WriteSet(VectorSet(vector_state_), vector_state_) && SetMask(mask_))
      SetRegisters(registers);
    return;
  }
  // Stops it again on its way out of rt_sigreturn, just where it was first stopped.
  if (ptrace(PTRACE_INTERRUPT, tid_, 0, 0) != 0 || ptrace(PTRACE_CONT, tid_, 0, 0) != 0) return;
  Await(MonotonicNow() + kLongestStop);
  if (stopped_ && now_.rsp == saved_.rsp && now_.rip == saved_.rip - kSyscallSize)
    SetRegisters(saved_);
}

}  // namespace gputrace
