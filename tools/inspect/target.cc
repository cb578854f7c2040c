#include "tools/inspect/target.h"

#include <sys/stat.h>

#include <cerrno>
#include <ctime>

#include "absl/container/flat_hash_set.h"
#include "spdlog/fmt/fmt.h"
#include "tools/ledger/time.h"
#include "tools/system/file.h"
#include "tools/system/proc.h"
#include "tools/system/proc_files.h"
#include "tools/system/remote_modules.h"
#include "tools/system/tasks.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kLongestSource = 4 << 20;
// Too short for a process to rearrange its heap, and enough for threads that poll.
constexpr uint64_t kRestingTime = 2'000'000;

// Not process_vm_readv, which pins the pages that it reads. Since Linux 5.19 that gives the process
// its own copy of each page that it shares with a forked parent or child.
class ProcessMemory : public MemorySource {
 public:
  explicit ProcessMemory(File memory) : memory_(std::move(memory)) {}

  size_t Read(Address address, std::span<char> out) override {
    const ssize_t got = pread(memory_.fd(), out.data(), out.size(), static_cast<off_t>(address));
    return got < 0 ? 0 : got;
  }

 private:
  File memory_;
};

std::vector<Region> RegionsOf(const std::vector<MappedRange>& ranges) {
  absl::flat_hash_set<std::string_view> with_code;
  for (const MappedRange& range : ranges) {
    if ((range.inode != 0 || range.path == "[vdso]") && range.access.ends_with("xp"))
      with_code.insert(range.path);
  }
  std::vector<Region> regions;
  for (const MappedRange& range : ranges) {
    // The list was read in pieces, while it may have been changing.
    if (!regions.empty() && range.start < regions.back().end) continue;
    const bool anonymous = range.inode == 0 && !range.path.starts_with("[v");
    // A heap grows into the space that its allocator has reserved.
    if (anonymous && range.access == "---p") continue;
    const Region::Kind kind = !range.access.ends_with('p')     ? Region::Kind::kForbidden
                              : anonymous                      ? Region::Kind::kAnonymous
                              : with_code.contains(range.path) ? Region::Kind::kModule
                                                               : Region::Kind::kForbidden;
    regions.push_back({range.start, range.end, kind});
  }
  return regions;
}

PythonSymbols FindPythonSymbols(const File& memory, const std::vector<MappedRange>& ranges) {
  PythonSymbols symbols;
  // A program that has its own copy of a library's variable lies below the library.
  for (const RemoteModule& module : ModulesOf(memory, ranges)) {
    const auto find = [&](Address& address, std::string_view name) {
      if (address == 0) address = module.Find(name).address;
    };
    find(symbols.type_type, "PyType_Type");
    find(symbols.code_type, "PyCode_Type");
    find(symbols.version, "Py_Version");
    find(symbols.runtime, "_PyRuntime");
    if (symbols.runtime != 0 && symbols.type_type != 0) break;
  }
  return symbols;
}

int64_t Nanoseconds(const timespec& time) { return time.tv_sec * kSecond + time.tv_nsec; }

// `started` is on the monotonic clock.
std::string ReadSource(pid_t pid, uint64_t started, const std::string& name) {
  const std::string path =
      fmt::format("/proc/{}/{}{}", pid, name.starts_with('/') ? "root" : "cwd/", name);
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      static_cast<size_t>(status.st_size) > kLongestSource) {
    return {};
  }
  timespec now = {};
  clock_gettime(CLOCK_REALTIME, &now);
  // An edit since the start may have moved its lines. The start is known to a tick.
  const int64_t age = Nanoseconds(now) - Nanoseconds(status.st_mtim);
  if (age + kSecond / 10 < static_cast<int64_t>(MonotonicNow() - started)) return {};
  return File(path).Read(0, status.st_size);
}

absl::Status NoRights(pid_t pid) {
  return absl::PermissionDeniedError(
      fmt::format("no right to read the memory of process {}: that takes the same user and "
                  "kernel.yama.ptrace_scope 0, or being its ancestor, or CAP_SYS_PTRACE",
                  pid));
}

}  // namespace

absl::StatusOr<Target> OpenAnyProcess(pid_t pid) {
  const auto gone = [&] { return absl::NotFoundError(fmt::format("there is no process {}", pid)); };
  const std::optional<ProcessState> state = StateOf(pid);
  if (!state || state->dead) return gone();
  const auto cpu_time = ProcessorTimeOf(pid);

  File memory(fmt::format("/proc/{}/mem", pid));
  if (!memory.ok()) return errno == EACCES || errno == EPERM ? NoRights(pid) : gone();
  std::vector<MappedRange> ranges = MappingsOf(pid);
  if (ranges.empty()) return gone();

  Target target = {.regions = RegionsOf(ranges), .symbols = FindPythonSymbols(memory, ranges)};
  if (target.symbols.type_type == 0 && MappingsOf(pid).empty()) return gone();
  target.ranges = std::move(ranges);
  target.memory = std::make_unique<ProcessMemory>(std::move(memory));
  target.source = [pid, started = state->started](const std::string& file) {
    return ReadSource(pid, started, file);
  };
  target.has_rested = [pid, cpu_time] {
    const auto now = ProcessorTimeOf(pid);
    // One that only waits for a processor may have moved much in the little time that it got.
    return cpu_time && now && *now - *cpu_time < kRestingTime &&
           !StateOf(pid).value_or(ProcessState()).runnable;
  };
  return target;
}

absl::StatusOr<Target> OpenProcess(pid_t pid) {
  absl::StatusOr<Target> target = OpenAnyProcess(pid);
  if (!target.ok() || target->symbols.type_type != 0) return target;
  return absl::FailedPreconditionError(fmt::format("process {} does not run CPython", pid));
}

}  // namespace gputrace::inspect
