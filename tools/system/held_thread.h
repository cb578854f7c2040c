// One thread of another process, stopped by ptrace and perhaps made to call a function.
//
// At no moment does it depend on its tracer. Before its registers change, all its state goes into a
// signal frame on its stack, and what it is made to run returns into rt_sigreturn. If this process
// is killed, it finishes by itself. All that is specific to x86-64 is here and in loader_stub.cc.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tools/system/remote_modules.h"

namespace gputrace {

// Instructions that every glibc has.
struct Gadgets {
  static Gadgets In(const RemoteModule& libc);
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
  uint64_t stack_pointer() const { return saved_.rsp; }
  // In DWARF's order, which ends with the instruction pointer.
  std::array<uint64_t, 17> registers() const {
    const user_regs_struct& r = saved_;
    return {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
            r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip};
  }
  // The system call that it is in or has just made, and one of that call's arguments.
  std::optional<long> syscall() const;
  uint64_t argument(size_t index) const;
  // Whether that call was waiting, and is to be restarted.
  bool blocked() const;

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
  // Leaves the stop's code in `stop_`.
  Outcome Await(uint64_t deadline);
  Outcome RunToSyscall(uint64_t deadline);
  bool Redirect(user_regs_struct registers, uint64_t address);
  void ResumeWithTimeLeft() const;
  void ResumeAsInterrupted();

  pid_t tid_;
  bool stopped_ = false;
  bool returned_ = false;
  int stop_ = 0;
  user_regs_struct saved_ = {};
  user_regs_struct now_ = {};
  std::string vector_state_;
  uint64_t mask_ = 0;
  uint64_t frame_ = 0;
  Gadgets gadgets_;
};

}  // namespace gputrace
