// Unlike x86-64's, this kernel winds a blocked thread back to its `svc` before it stops it, and
// then shows no call. It also discards a change of x7 at a system call's stop.
#include "tools/system/held_thread.h"

#include <elf.h>
#include <linux/futex.h>
#include <sys/ptrace.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "tools/system/proc.h"

namespace gputrace {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSyscallAndReturn = "\x01\x00\x00\xd4\xc0\x03\x5f\xd6"sv;
constexpr uint32_t kSvc = 0xd4000001;
constexpr uint64_t kInstructionSize = 4;
constexpr size_t kCallNumber = 8;  // x8
constexpr uint64_t kBranchType = 3 << 10;
constexpr int kNoSyscall = -1;
constexpr uint64_t kLongestWayBack = 200'000'000;
constexpr size_t kVectorsSize = 32 * 16;  // Two status words follow them.

// Sets of registers, from linux/elf.h.
constexpr int kSyscallSet = 0x404;
constexpr int kScalableSet = 0x405;
constexpr int kStreamingSet = 0x40b;
constexpr int kGuardedStackSet = 0x410;

// struct user_sve_header. The registers follow as they do in a signal frame.
struct ScalableHeader {
  uint32_t size;
  uint32_t max_size;
  uint16_t length;
  uint16_t max_length;
  uint16_t flags;
  uint16_t reserved;

  bool in_use() const { return (flags & 1) != 0; }
};

struct SignalFrame {
  siginfo_t info;
  ucontext_t context;
};
static_assert(offsetof(SignalFrame, context.uc_mcontext.regs) == kRegistersInSignalFrame);

template <typename Value>
Value StartOf(const std::string& bytes) {
  Value value = {};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

// One of the records that follow a frame's registers.
std::string FrameRecord(uint32_t magic, std::string body) {
  body.resize((body.size() + 8 + 15) / 16 * 16 - 8);
  return std::string(BytesOf(std::array{magic, static_cast<uint32_t>(body.size() + 8)})) + body;
}

std::string VectorRecords(const std::string& plain, const std::string& scalable) {
  std::string records =
      FrameRecord(0x46508001, plain.substr(kVectorsSize, 8) + plain.substr(0, kVectorsSize));
  if (const auto header = StartOf<ScalableHeader>(scalable); header.in_use()) {
    const size_t size = 32 * header.length + 17 * (header.length / 8);
    records += FrameRecord(0x53564501, std::string(BytesOf(uint64_t{header.length})) +
                                           scalable.substr(sizeof header, size));
  }
  return records;
}

uint64_t WordIn(pid_t tid, uint64_t address) { return ptrace(PTRACE_PEEKDATA, tid, address, 0); }

bool IsSvcAt(pid_t tid, uint64_t address) {
  return static_cast<uint32_t>(WordIn(tid, address)) == kSvc;
}

// After an earlier stop x8 names only restart_syscall, but the code tells what it stands for.
uint64_t OriginalCall(pid_t tid, const KernelRegisters& registers) {
  constexpr uint32_t kMoveToX8 = 0xd2800008;
  constexpr uint64_t kMostInstructions = 12;
  const uint64_t number = registers.regs[kCallNumber];
  if (number != SYS_restart_syscall || !IsSvcAt(tid, registers.pc)) return number;
  for (uint64_t back = 1; back <= kMostInstructions; ++back) {
    const auto code = static_cast<uint32_t>(WordIn(tid, registers.pc - back * kInstructionSize));
    for (const uint32_t call : {SYS_nanosleep, SYS_clock_nanosleep, SYS_futex}) {
      if (code == (kMoveToX8 | call << 5)) return call;
    }
  }
  return number;
}

// Whether the kernel keeps what is left of the call, for restart_syscall.
bool HasTimeLeft(const KernelRegisters& r) {
  const uint64_t call = r.regs[kCallNumber];
  const auto command = static_cast<int>(r.regs[1]) & FUTEX_CMD_MASK;
  return call == SYS_restart_syscall || call == SYS_nanosleep ||
         (call == SYS_clock_nanosleep && (r.regs[1] & TIMER_ABSTIME) == 0) ||
         (call == SYS_futex && r.regs[3] != 0 &&
          (command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET));
}

uint64_t SignalsIn(const ProcStatus& status, std::string_view field) {
  const std::vector<std::string> words = status.Words(field);
  return words.empty() ? 0 : strtoull(words[0].c_str(), nullptr, 16);
}

uint64_t BitOf(long signal) { return signal != 0 ? uint64_t{1} << (signal - 1) : 0; }

}  // namespace

Gadgets Gadgets::In(const RemoteModule& libc, const RemoteModule* vdso) {
  return {libc.FindCode(kSyscallAndReturn),
          vdso != nullptr ? vdso->FindCode(kBareSignalReturn) : 0};
}

bool Gadgets::StillIn(const File& memory) const {
  return memory.Read(syscall_and_return, kSyscallAndReturn.size()) == kSyscallAndReturn &&
         memory.Read(sigreturn, kBareSignalReturn.size()) == kBareSignalReturn;
}

RegisterValues HeldThread::registers() const {
  RegisterValues values = {};
  memcpy(values.data(), &saved_, sizeof values);
  values[kReturnColumn] = Unsigned(values[kReturnColumn]);
  return values;
}

uint64_t HeldThread::second_argument() const { return saved_.regs[1]; }

void HeldThread::Examine(const std::optional<BlockedCall>& before) {
  const auto number = static_cast<long>(saved_.regs[kCallNumber]);
  const auto waited_before = [&](uint64_t address) {
    return before && before->number == number && before->address == address &&
           before->stack_pointer == saved_.sp;
  };
  // One that only came as far as its `svc` looks the same, and may hold any lock.
  blocked_ = waited_before(saved_.pc + kInstructionSize);
  if (blocked_ || IsSvcAt(tid_, saved_.pc - kInstructionSize)) syscall_ = number;
  // One that was not seen waiting may be on its way out of a handler, and its error real.
  if (!waited_before(saved_.pc) || static_cast<long>(saved_.regs[0]) != -EINTR ||
      !FailsAfterStop(number))
    return;

  // The result has taken the first argument's place, so it must still be the call that was seen.
  // The stop is one sleep more.
  if (!std::equal(before->arguments.begin() + 1, before->arguments.end(), saved_.regs + 1) ||
      ProcStatus(tid_).Number("voluntary_ctxt_switches") > sleeps_before_ + 1) {
    return;
  }
  saved_.regs[0] = before->arguments[0];
  saved_.pc -= kInstructionSize;
  blocked_ = SetRegisters(saved_);
}

bool HeldThread::WriteFrame(const File& memory) {
  constexpr int kInvalidFlags = 0x7f;  // So that the thread's signal stack stays as it is.
  // No ordinary function runs in streaming mode, and a guarded stack refuses a frame of ours.
  if (StartOf<ScalableHeader>(ReadSet(kStreamingSet)).in_use() ||
      (StartOf<uint64_t>(ReadSet(kGuardedStackSet)) & 1) != 0) {
    return false;
  }
  vector_state_ = ReadSet(NT_PRFPREG);
  if (vector_state_.size() < kVectorsSize + 8) return false;
  // A system call has discarded all of the scalable registers but the plain ones within them.
  const std::string records = VectorRecords(vector_state_, blocked_ ? "" : ReadSet(kScalableSet));

  SignalFrame frame = {.context = {.uc_stack = {.ss_flags = kInvalidFlags}}};
  mcontext_t& context = frame.context.uc_mcontext;
  if (records.size() >= sizeof context.__reserved) return false;
  memcpy(&frame.context.uc_sigmask, &mask_, sizeof mask_);
  memcpy(reinterpret_cast<char*>(&frame) + kRegistersInSignalFrame, &saved_, sizeof saved_);
  // rt_sigreturn forgets how much of a wait was left, so on that path the call starts over.
  context.regs[kCallNumber] = OriginalCall(tid_, saved_);
  memcpy(context.__reserved, records.data(), records.size());
  frame_ = (saved_.sp - sizeof frame) & ~uint64_t{15};
  return memory.Write(frame_, BytesOf(frame));
}

KernelRegisters HeldThread::ForCall(uint64_t address) const {
  KernelRegisters registers = saved_;
  registers.pc = address;
  registers.sp = frame_;
  registers.regs[kReturnColumn] = gadgets_.sigreturn;
  registers.regs[0] = 0;  // Nothing that the kernel could take for a call to restart.
  registers.pstate &= ~kBranchType;
  return registers;
}

KernelRegisters HeldThread::ForSyscall(long number,
                                       const std::array<uint64_t, 6>& arguments) const {
  KernelRegisters registers = ForCall(gadgets_.syscall_and_return);
  registers.regs[kCallNumber] = number;
  std::ranges::copy(arguments, registers.regs);
  return registers;
}

bool HeldThread::IsOwnSyscall(long number) const {
  return static_cast<long>(now_.regs[kCallNumber]) == number && now_.sp == frame_;
}

long HeldThread::Result() const { return static_cast<long>(now_.regs[0]); }

void HeldThread::Resume() {
  // The kernel does it all for a thread that is where it left it.
  if (borrowed_ ? !returned_ : now_.pc == saved_.pc) return;
  const uint64_t deadline = MonotonicNow() + kLongestStop;
  if (returned_ && HasTimeLeft(saved_)) {
    // It is about to enter rt_sigreturn, which would forget the time. It is sent round to that
    // again, and on the way stopped where all its registers can be set.
    KernelRegisters registers = saved_;
    registers.regs[kCallNumber] = SYS_restart_syscall;
    if (SetRegisters(ForCall(gadgets_.sigreturn)) && WriteSet(kSyscallSet, BytesOf(kNoSyscall)) &&
        ptrace(PTRACE_INTERRUPT, tid_, 0, 0) == 0 && ptrace(PTRACE_CONT, tid_, 0, 0) == 0 &&
        Await(deadline) == Outcome::kDone && now_.pc == gadgets_.sigreturn && signal() == 0 &&
        WriteSet(NT_PRFPREG, vector_state_) && SetMask(mask_)) {
      SetRegisters(registers);
    }
    return;
  }
  if (!returned_ && ptrace(PTRACE_GETSIGMASK, tid_, sizeof mask_, &mask_) != 0) return;
  // A thread that is let go inside its call is woken as if by a signal, so there must be one.
  const ProcStatus status(tid_);
  const uint64_t caught = SignalsIn(status, "SigCgt");
  const uint64_t come = SignalsIn(status, "SigPnd") | SignalsIn(status, "ShdPnd") | BitOf(signal());
  if ((come & caught & ~mask_) == 0) {
    if (!FailsAfterStop(*syscall_) || ptrace(PTRACE_DETACH, tid_, 0, signal()) != 0) return;
    // The next stop can take its EINTR back only if it finds the thread waiting.
    const uint64_t until = MonotonicNow() + kLongestWayBack;
    while (ProcStatus(tid_).state() == 'R' && MonotonicNow() < until) usleep(100);
    return;
  }
  if (returned_ && RunToSyscall(deadline) != Outcome::kDone) return;
  // Until it is inside its call. The kernel queues a signal again that has come to be blocked.
  uint64_t mask = mask_;
  do {
    if ((caught & BitOf(signal())) != 0) SetMask(mask |= BitOf(signal()));
  } while (ptrace(PTRACE_SYSCALL, tid_, 0, signal()) == 0 && Await(deadline) == Outcome::kDone &&
           !AtSyscall());
  if (mask != mask_) SetMask(mask_);
}

}  // namespace gputrace
