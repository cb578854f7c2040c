// One thread of another process, stopped by ptrace and perhaps made to call a function.
//
// At no moment does it depend on its tracer. Before its registers change, all its state goes into a
// signal frame on its stack, and what it is made to run returns into rt_sigreturn. If this process
// is killed, it finishes by itself.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tools/system/processor.h"
#include "tools/system/remote_modules.h"
#include "tools/system/tasks.h"

namespace gputrace {

#if defined(__x86_64__)
using KernelRegisters = user_regs_struct;
#else
// The kernel's user_pt_regs, which glibc 2.17 lacks.
struct KernelRegisters {
  uint64_t regs[31];
  uint64_t sp;
  uint64_t pc;
  uint64_t pstate;
};
#endif

// Instructions that every process with glibc has.
struct Gadgets {
  static Gadgets In(const RemoteModule& libc, const RemoteModule* vdso);
  bool StillIn(const File& memory) const;

  uint64_t syscall_and_return = 0;
  uint64_t sigreturn = 0;
};

// All calls must come from one thread, the tracer. Its end lets go of a thread that never stopped.
class HeldThread {
 public:
  enum class Outcome { kDone, kGone, kForbidden, kBusy, kStopped, kTimedOut };

  // How much of its stack, below the stack pointer, the saved state can take.
  static constexpr uint64_t kStateSize = 16 << 10;

  explicit HeldThread(pid_t tid) : tid_(tid) {}
  ~HeldThread();
  HeldThread(const HeldThread&) = delete;
  HeldThread& operator=(const HeldThread&) = delete;

  // kBusy: a signal came first. With kForbidden, errno says why.
  Outcome Stop(uint64_t deadline);

  pid_t tid() const { return tid_; }
  uint64_t stack_pointer() const { return registers()[kStackPointer]; }
  RegisterValues registers() const;
  // The system call that it is in or has just made, and that call's second argument.
  std::optional<long> syscall() const { return syscall_; }
  uint64_t second_argument() const;
  // Whether that call was waiting, and is to be restarted.
  bool blocked() const { return blocked_; }

  // Saves its state. Until Finish it gets no signal that can wait.
  bool Borrow(const File& memory, const Gadgets& gadgets);
  // For a borrowed thread. The result is the kernel's, or empty if the thread was lost.
  std::optional<long> Syscall(long number, const std::array<uint64_t, 6>& arguments,
                              uint64_t deadline);
  bool Poke(uint64_t address, std::string_view bytes) const;
  // Runs a function without arguments, and stops as it returns. The destructor then resumes the
  // thread's own work.
  Outcome Call(uint64_t function, uint64_t deadline);

 private:
  static constexpr uint64_t kLongestStop = 5'000'000'000;

  // Leaves the stop's code in `stop_`.
  Outcome Await(uint64_t deadline);
  Outcome RunToSyscall(uint64_t deadline);
  bool Redirect(const KernelRegisters& registers);
  bool SetRegisters(const KernelRegisters& registers) const;
  bool SetMask(uint64_t mask) const;
  // Empty if the thread has no such set of registers.
  std::string ReadSet(int set) const;
  bool WriteSet(int set, std::string_view bytes) const;
  // The signal that it has stopped to be given, or 0.
  long signal() const { return stop_ < NSIG ? stop_ : 0; }
  bool AtSyscall() const { return stop_ == (SIGTRAP | 0x80); }
  static bool FailsAfterStop(long call);

  // These are each processor's own.

  // Finds the call that the stop met, and takes back an EINTR that only the stop caused. `before`
  // is what /proc showed a moment earlier.
  void Examine(const std::optional<BlockedCall>& before);
  // Writes the signal frame, and sets `frame_`.
  bool WriteFrame(const File& memory);
  // With which it runs `address` and then returns into the frame.
  KernelRegisters ForCall(uint64_t address) const;
  KernelRegisters ForSyscall(long number, const std::array<uint64_t, 6>& arguments) const;
  // At a system call's stop: whether the call is that one of ours, and what it gave.
  bool IsOwnSyscall(long number) const;
  long Result() const;
  // Puts it back into the call that it was blocked in. Otherwise a signal that came meanwhile would
  // be handled before that call and not end it, and a sleep would start over.
  void Resume();

  pid_t tid_;
  bool stopped_ = false;
  bool returned_ = false;
  std::optional<long> syscall_;
  bool blocked_ = false;
  bool borrowed_ = false;
  uint64_t sleeps_before_ = 0;
  int stop_ = 0;
  KernelRegisters saved_ = {};
  KernelRegisters now_ = {};
  std::string vector_state_;
  uint64_t mask_ = 0;
  uint64_t frame_ = 0;
  Gadgets gadgets_;
};

}  // namespace gputrace
