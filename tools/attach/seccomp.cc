#include "tools/attach/seccomp.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "tools/attach/target.h"
#include "tools/system/processor.h"

namespace gputrace {
namespace {

struct Needed {
  const char* name;
  int number;
  uint64_t first = 0;
  uint64_t third = 0;
};

constexpr int kCloseRange = 436;  // The same on every processor.
#define CALL(name, ...) \
  Needed { #name, SYS_##name, __VA_ARGS__ }
constexpr std::array kNeeded = {
    CALL(mmap, 0, PROT_READ | PROT_EXEC),
    CALL(mprotect, 0, PROT_READ | PROT_WRITE),
    CALL(clone, CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK | CLONE_UNTRACED),
    Needed{"close_range", kCloseRange},
    CALL(shmget),
    CALL(shmat),
    CALL(shmctl),
    CALL(shmdt),
    CALL(openat),
    CALL(read),
    CALL(close),
    CALL(newfstatat),
    CALL(fstat),
    CALL(statfs),
    CALL(readlinkat),
    CALL(getdents64),
    CALL(getcwd),
    CALL(truncate),
    CALL(madvise),
    CALL(munmap),
    CALL(futex),
    CALL(ppoll),
    CALL(uname),
    CALL(getpid),
    CALL(getppid),
    CALL(gettid),
    CALL(tgkill),
    CALL(getrlimit),
    CALL(sched_yield),
    CALL(rt_sigaction),
    CALL(rt_sigprocmask),
    CALL(rt_sigreturn),
    CALL(restart_syscall),
    CALL(exit)};
#undef CALL

bool Compare(uint16_t code, uint32_t left, uint32_t right) {
  if (BPF_OP(code) == BPF_JEQ) return left == right;
  if (BPF_OP(code) == BPF_JGT) return left > right;
  return BPF_OP(code) == BPF_JGE ? left >= right : (left & right) != 0;
}

// Empty if the filter uses more of BPF than the usual compilers do.
std::optional<uint32_t> Verdict(const std::vector<sock_filter>& filter, const seccomp_data& call) {
  uint32_t value = 0;
  for (size_t at = 0; at < filter.size(); ++at) {
    const sock_filter& step = filter[at];
    if (step.code == (BPF_RET | BPF_K)) return step.k;
    if (step.code == (BPF_LD | BPF_W | BPF_ABS) && step.k <= sizeof call - sizeof value) {
      memcpy(&value, reinterpret_cast<const char*>(&call) + step.k, sizeof value);
    } else if (step.code == (BPF_ALU | BPF_AND | BPF_K)) {
      value &= step.k;
    } else if (step.code == (BPF_JMP | BPF_JA)) {
      at += step.k;
    } else if (BPF_CLASS(step.code) == BPF_JMP && BPF_SRC(step.code) == BPF_K) {
      at += Compare(step.code, value, step.k) ? step.jt : step.jf;
    } else {
      break;
    }
  }
  return std::nullopt;
}

bool IsPunishment(uint32_t verdict) {
  const uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;
  return action == SECCOMP_RET_KILL_PROCESS || action == SECCOMP_RET_KILL_THREAD ||
         action == SECCOMP_RET_TRAP;
}

}  // namespace

absl::Status CheckSeccomp(pid_t pid, pid_t tid) {
  const ProcStatus theirs(tid);
  if (theirs.Number("Seccomp") == 0) return absl::OkStatus();
  constexpr std::string_view kRemedy = "allow that call, or run it without the sandbox";
  std::vector<sock_filter> filter(BPF_MAXINSNS);
  long index = 0;
  for (long size = 0; (size = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, filter.data())) > 0;
       ++index) {
    for (const Needed& call : kNeeded) {
      const auto verdict =
          Verdict(filter, {call.number, kAuditArchitecture, 0, {call.first, 0, call.third}});
      if (verdict && !IsPunishment(*verdict)) continue;
      return Refusal(pid,
                     fmt::format("its seccomp filter {} kill it for calling {}",
                                 verdict ? "would" : "might", call.name),
                     kRemedy);
    }
  }
  // A container's own filter is on this command too, and only fails the calls that it forbids.
  const ProcStatus ours(getpid());
  if (index > 0 || (ours.Number("Seccomp") != 0 &&
                    ours.Number("Seccomp_filters") >= theirs.Number("Seccomp_filters"))) {
    return absl::OkStatus();
  }
  return Refusal(pid, "it has a seccomp filter that might kill it, and only root can read that",
                 "use sudo outside any container, or run it without the sandbox");
}

}  // namespace gputrace
