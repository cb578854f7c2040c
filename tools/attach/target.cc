#include "tools/attach/target.h"

#include <elf.h>
#include <pwd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "tools/system/file.h"
#include "tools/system/processor.h"

namespace gputrace {
namespace {

std::string UserName(uint64_t uid) {
  const passwd* user = getpwuid(uid);
  return user != nullptr ? user->pw_name : fmt::format("uid {}", uid);
}

// Where the kernel put the program's loader, or 0 if it asked for none.
uint64_t LoaderBase(pid_t pid) {
  const std::string pairs = ReadProcFile(pid, "auxv");
  for (size_t at = 0; at + sizeof(Elf64_auxv_t) <= pairs.size(); at += sizeof(Elf64_auxv_t)) {
    Elf64_auxv_t pair = {};
    memcpy(&pair, &pairs[at], sizeof pair);
    if (pair.a_type == AT_BASE) return pair.a_un.a_val;
  }
  return 0;
}

}  // namespace

absl::Status Refusal(pid_t pid, std::string_view reason, std::string_view remedy) {
  std::string text = fmt::format("cannot attach to pid {}: {}.", pid, reason);
  if (!remedy.empty()) text += fmt::format(" Fix: {}.", remedy);
  return absl::FailedPreconditionError(text);
}

absl::Status CheckTarget(pid_t pid) {
  const ProcStatus status(pid);
  if (!status.exists()) return Refusal(pid, "there is no such process");
  if (pid == getpid()) return Refusal(pid, "it is this command");
  if (status.Number("Tgid") != static_cast<uint64_t>(pid)) {
    return Refusal(pid, "it is a thread",
                   fmt::format("attach to its process, pid {}", status.Number("Tgid")));
  }
  if (status.state() == 'Z') {
    return Refusal(pid,
                   status.Number("Threads") > 1 ? "its main thread has ended" : "it has ended");
  }
  if (status.Words("VmSize").empty()) return Refusal(pid, "it is a kernel thread, or is ending");
  if (!File(fmt::format("/proc/{}/auxv", pid)).ok()) {
    const uint64_t owner = status.Number("Uid", 1);
    return owner != geteuid() ? Refusal(pid, fmt::format("it belongs to {}", UserName(owner)),
                                        "run gputrace as that user, or with sudo")
                              : Refusal(pid, "it is privileged, or has made itself undumpable",
                                        "run gputrace as root, with CAP_SYS_PTRACE");
  }
  if (status.state() == 'T') {
    return Refusal(pid, "it is stopped", fmt::format("continue it with `kill -CONT {}`", pid));
  }
  return absl::OkStatus();
}

absl::Status CheckInjectable(pid_t pid) {
  const ProcStatus status(pid);
  if (const uint64_t tracer = status.Number("TracerPid"); tracer != 0) {
    const std::vector<std::string> name = ProcStatus(static_cast<pid_t>(tracer)).Words("Name");
    return Refusal(
        pid,
        fmt::format("{} (pid {}) is tracing it", name.empty() ? "a debugger" : name[0], tracer),
        "detach that first");
  }
  const std::string ident = File(fmt::format("/proc/{}/exe", pid)).Read(0, EI_NIDENT);
  if (ident.size() == EI_NIDENT && ident[EI_CLASS] != ELFCLASS64)
    return Refusal(pid, "it is a 32-bit program", fmt::format("build it for {}", kProcessorName));
  const std::vector<MappedRange> ranges = MappingsOf(pid);
  const auto maps = [&](std::string_view prefix) {
    return std::ranges::any_of(
        ranges, [&](const MappedRange& range) { return range.file_name().starts_with(prefix); });
  };
  if (maps("ld-musl-") || maps("libc.musl-"))
    return Refusal(pid, "it uses musl, and the library needs glibc", "use an image with glibc");
  if (LoaderBase(pid) == 0 && !maps("ld-")) {
    return Refusal(pid, "it is statically linked, so it has no loader and no imports",
                   "link it dynamically");
  }
  const std::vector<std::string> features = status.Words("x86_Thread_features");
  if (std::ranges::find(features, "shstk") != features.end())
    return Refusal(pid, "it runs with a shadow stack", kStartDormant);
  if (status.Number("Seccomp") == 1)
    return Refusal(pid, "seccomp allows it only to read and write", "run it without the sandbox");
  return absl::OkStatus();
}

absl::Status PtraceRefusal(pid_t pid, int error) {
  if (absl::Status known = CheckTarget(pid); !known.ok()) return known;
  if (absl::Status known = CheckInjectable(pid); !known.ok()) return known;
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  if (scope >= 3) {
    return Refusal(pid, "kernel.yama.ptrace_scope is 3, which forbids ptrace until a reboot",
                   kStartDormant);
  }
  if (scope > 0) {
    return Refusal(pid, fmt::format("kernel.yama.ptrace_scope is {}, which forbids ptrace", scope),
                   fmt::format("use sudo (in a container, --cap-add SYS_PTRACE), run `sysctl "
                               "kernel.yama.ptrace_scope=0`, or {}",
                               kStartDormant));
  }
  return Refusal(pid, fmt::format("ptrace is forbidden here ({})", std::strerror(error)),
                 fmt::format("in a container use --cap-add SYS_PTRACE, or {}", kStartDormant));
}

}  // namespace gputrace
