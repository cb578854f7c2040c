#include "tools/system/proc.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/ledger/time.h"
#include "tools/system/file.h"
#include "tools/system/kernel_figures.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

constexpr size_t kProcFileSize = 8192;

uint64_t Read(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

std::string ReadProc(pid_t pid, const char* name) {
  return File(fmt::format("/proc/{}/{}", pid, name)).Read(0, kProcFileSize);
}

}  // namespace

uint64_t MonotonicNow() { return Read(CLOCK_MONOTONIC); }
uint64_t CpuTime() { return Read(CLOCK_THREAD_CPUTIME_ID); }

format::FileHeader OwnHeader(format::Writer writer) {
  const std::string boot = File(format::kBootIdPath).Read(0, 64);
  struct stat pid_namespace = {};
  stat(format::kPidNamespacePath, &pid_namespace);
  format::FileHeader header = {.writer = writer,
                               .boot = format::Checksum(boot.data(), boot.size()),
                               .pid_namespace = pid_namespace.st_ino,
                               .pid = static_cast<uint32_t>(getpid()),
                               .parent_pid = static_cast<uint32_t>(getppid()),
                               .start_time = MonotonicNow(),
                               .wall_time = Read(CLOCK_REALTIME)};
  utsname system = {};
  uname(&system);
  std::string_view(system.nodename).copy(header.host.data(), header.host.size());
  return header;
}

std::optional<ProcessState> StateOf(pid_t pid) {
  const std::string text = ReadProc(pid, "stat");
  const size_t name_end = text.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<std::string> fields = absl::StrSplit(text.substr(name_end + 2), ' ');
  // Numbered as in proc(5).
  const auto field = [&](size_t number) {
    return number - 3 < fields.size() ? strtoull(fields[number - 3].c_str(), nullptr, 10) : 0;
  };
  const uint64_t since_boot = field(22) * (kSecond / sysconf(_SC_CLK_TCK));
  const uint64_t now = MonotonicNow();
  const uint64_t suspended = Read(CLOCK_BOOTTIME) - now;
  // A main thread that has exited shows as a zombie while the others go on.
  return ProcessState{since_boot - std::min(since_boot, suspended),
                      (fields[0] == "Z" || fields[0] == "X") && field(20) <= 1,
                      static_cast<int>(field(52)), static_cast<pid_t>(field(4)), fields[0] == "R"};
}

std::optional<bool> IsRunning(const format::FileHeader& header) {
  static const format::FileHeader kHere = OwnHeader(format::Writer::kMonitor);
  if (header.boot != kHere.boot || header.pid_namespace != kHere.pid_namespace) return std::nullopt;
  const auto state = StateOf(static_cast<pid_t>(header.pid));
  return state && !state->dead && state->started <= header.start_time;
}

std::optional<format::Sample> SampleOf(pid_t pid) {
  const std::string text = ReadProc(pid, "status");
  const auto value = [&](const std::string& name) -> uint64_t {
    const size_t at = text.find("\n" + name + ":");
    return at == std::string::npos ? 0 : strtoull(&text[at + name.size() + 2], nullptr, 10);
  };
  if (value("VmSize") == 0) return std::nullopt;
  return format::Sample{static_cast<uint64_t>(pid), value("VmSize") << 10,   value("VmRSS") << 10,
                        value("RssAnon") << 10,     value("RssShmem") << 10, value("Threads"),
                        value("VmSwap") << 10};
}

std::optional<format::Pages> PagesOf(pid_t pid) {
  // Before Linux 4.14 there is only smaps, which has the same figures for each mapping.
  static const bool kRollup = access("/proc/self/smaps_rollup", F_OK) == 0;
  const Figures pages(fmt::format("/proc/{}/{}", pid, kRollup ? "smaps_rollup" : "smaps"));
  // A process that exits meanwhile cuts the reading short.
  const auto sample = SampleOf(pid);
  if (!sample || pages["Anonymous"] == 0) return std::nullopt;
  return format::Pages{sample->pid,    pages["Anonymous"], pages["Pss_Anon"],
                       sample->shared, pages["Pss_Shmem"], pages["Shared_Dirty"]};
}

// glibc reserves an aligned 64 MiB at a time for a thread's arena, and makes it writable from the
// start as it is needed.
std::optional<format::MallocArenas> MallocArenasOf(pid_t pid) {
  constexpr uint64_t kArena = 64 << 20;
  uint64_t bytes = 0;
  uint64_t unconfirmed = 0;  // The previous mapping, if it began as an arena does.
  uint64_t previous_end = 0;
  ForEachLine(fmt::format("/proc/{}/maps", pid), [&](std::string_view line) {
    char* rest = nullptr;
    const uint64_t start = strtoull(line.data(), &rest, 16);
    if (*rest != '-') return;
    const uint64_t end = strtoull(rest + 1, &rest, 16);
    const std::string_view traits(rest);
    const bool anonymous =
        traits.find_first_of("/[") == traits.npos || traits.find("[anon:") != traits.npos;
    if (anonymous && traits.starts_with(" ---p") && start == previous_end && end % kArena == 0)
      bytes += unconfirmed;
    const bool aligned = anonymous && traits.starts_with(" rw-p") && start % kArena == 0;
    const bool full = aligned && end % kArena == 0;
    if (full || traits.ends_with(" [heap]")) bytes += end - start;
    unconfirmed = aligned && !full ? end - start : 0;
    previous_end = end;
  });
  if (!SampleOf(pid)) return std::nullopt;
  return format::MallocArenas{static_cast<uint64_t>(pid), bytes};
}

std::optional<std::vector<uint64_t>> FdsOf(pid_t pid) {
  DIR* folder = opendir(fmt::format("/proc/{}/fd", pid).c_str());
  if (folder == nullptr) return std::nullopt;
  std::vector<uint64_t> fds;
  while (const dirent* entry = readdir(folder)) {
    if (entry->d_name[0] != '.') fds.push_back(strtoull(entry->d_name, nullptr, 10));
  }
  closedir(folder);
  std::ranges::sort(fds);
  return fds;
}

std::string FdTarget(pid_t pid, uint64_t fd) {
  std::error_code error;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", pid, fd), error);
}

}  // namespace gputrace
