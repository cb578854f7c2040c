#include "tools/monitor/surroundings.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "absl/strings/str_split.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

using format::Topic;

constexpr size_t kMostMounts = 64;
constexpr std::array kSysctls = {"vm.max_map_count", "vm.overcommit_memory", "vm.overcommit_ratio",
                                 "fs.nr_open",       "kernel.pid_max",       "kernel.shmmax",
                                 "kernel.shmmni"};
// The kernel's, a container runtime's and other users' mounts differ from run to run.
constexpr std::array kUnrelated = {"/proc/", "/sys/", "/dev/", "/run/", "/snap/",
                                   "/var/",  "/etc/", "/usr/", "/lib/", "/boot/"};
// Other options can name servers, users and keys.
constexpr std::array kOptionsKept = {"ro,", "noexec,", "size=", "nr_inodes=", "huge=", "vers="};

std::string FirstLine(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

// The kernel lists all of a setting's choices, with the current one in brackets.
std::string Chosen(const std::string& choices) {
  const size_t open = choices.find('[');
  return open == std::string::npos ? choices
                                   : choices.substr(open + 1, choices.find(']') - open - 1);
}

bool StartsWithAny(const std::string& text, const auto& prefixes) {
  return std::ranges::any_of(prefixes, [&](const char* start) { return text.starts_with(start); });
}

// A later mount hides an earlier one at the same point.
std::map<std::string, std::string> MountsOf(const std::string& process) {
  std::map<std::string, std::string> mounts;
  std::ifstream table("/proc/" + process + "/mounts");
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 4) continue;
    const std::string& point = fields[1];
    if (point != "/dev/shm" && (StartsWithAny(point + "/", kUnrelated) ||
                                (mounts.size() >= kMostMounts && !mounts.contains(point)))) {
      continue;
    }
    std::string& description = mounts[point] = fields[2];
    for (const std::string& option : std::vector<std::string>(absl::StrSplit(fields[3], ','))) {
      if (StartsWithAny(option + ",", kOptionsKept)) description += " " + option;
    }
  }
  return mounts;
}

}  // namespace

void WriteSurroundings(pid_t pid, TraceWriter& writer) {
  const auto write = [&](Topic topic, const std::string& name, const std::string& value) {
    if (!value.empty()) writer.Write(MonotonicNow(), format::Surrounding{topic, name, value});
  };
  utsname system = {};
  uname(&system);
  write(Topic::kMachine, "kernel", system.release);
  cpu_set_t cpus;
  if (sched_getaffinity(pid, sizeof cpus, &cpus) == 0 ||
      sched_getaffinity(0, sizeof cpus, &cpus) == 0) {
    write(Topic::kMachine, "usable CPUs", std::to_string(CPU_COUNT(&cpus)));
  }
  write(Topic::kMachine, "transparent huge pages",
        Chosen(FirstLine("/sys/kernel/mm/transparent_hugepage/enabled")));
  for (std::string path : kSysctls) {
    const std::string name = path;
    std::ranges::replace(path, '.', '/');
    write(Topic::kMachine, name, FirstLine("/proc/sys/" + path));
  }
  auto mounts = MountsOf(std::to_string(pid));
  if (mounts.empty()) mounts = MountsOf("self");
  for (const auto& [point, description] : mounts) write(Topic::kMount, point, description);
}

}  // namespace gputrace
