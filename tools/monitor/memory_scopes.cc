#include "tools/monitor/memory_scopes.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tools/ledger/less.h"
#include "tools/system/kernel_figures.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;
using Kind = format::MemoryScopeKind;
using Fields = std::vector<std::string>;

// Version 1 writes "no limit" as the largest number of pages.
constexpr uint64_t kUnlimited = uint64_t{1} << 62;

bool ListsMemory(const std::string& list) {
  return ("," + list + ",").find(",memory,") != list.npos;
}

fs::path Unescaped(const std::string& path) {
  return absl::StrReplaceAll(path,
                             {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

const char* UsageFile(Kind kind) {
  return kind == Kind::kCgroupV1 ? "memory.usage_in_bytes" : "memory.current";
}

uint64_t LimitOf(Kind kind, const fs::path& folder) {
  const char* file = kind == Kind::kCgroupV1 ? "memory.limit_in_bytes" : "memory.max";
  return std::min(ReadFigure(folder / file).value_or(kUnlimited), kUnlimited);
}

uint64_t InheritedLimit(const Figures& stat) {
  const uint64_t limit = stat["hierarchical_memory_limit"];
  return limit == 0 ? kUnlimited : std::min(limit, kUnlimited);
}

void CountKills(const fs::path& file, ScopeReading& reading) {
  const Figures events(file);
  reading.memory.counts_kills = events.Has("oom_kill") ? 1 : 0;  // Since Linux 4.13.
  reading.kills = events["oom_kill"];
}

std::optional<ScopeReading> ReadMachine() {
  const Figures info("/proc/meminfo");
  if (info["MemTotal"] == 0) return std::nullopt;
  const uint64_t available =
      info.Has("MemAvailable")
          ? info["MemAvailable"]
          : info["MemFree"] + info["Active(file)"] + info["Inactive(file)"] + info["SReclaimable"];
  ScopeReading reading = {{.limit = info["MemTotal"],
                           .used = Less(info["MemTotal"], available),
                           .cache = Less(available, info["MemFree"]),
                           .shared = info["Shmem"],
                           .swap_left = info["SwapFree"]}};
  CountKills("/proc/vmstat", reading);
  return reading;
}

// Shared memory is part of "cache" and "file", yet cannot be dropped. The lists of file pages leave
// it out.
void ReadVersion1(const ScopeFiles& scope, uint64_t usage, format::HostMemory& memory) {
  const Figures stat(scope.folder / "memory.stat");
  if (scope.hidden_limit) memory.limit = std::min(memory.limit, InheritedLimit(stat));
  memory.shared = stat["total_shmem"];
  // The kernel's own memory is not broken down here. It is large only when it is cached names.
  memory.cache = stat["total_active_file"] + stat["total_inactive_file"] +
                 ReadFigure(scope.folder / "memory.kmem.usage_in_bytes").value_or(0);
  const auto with_swap = ReadFigure(scope.folder / "memory.memsw.limit_in_bytes");
  const uint64_t swapped =
      Less(ReadFigure(scope.folder / "memory.memsw.usage_in_bytes").value_or(0), usage);
  memory.swap_left = with_swap ? Less(Less(*with_swap, memory.limit), swapped) : kUnlimited;
}

void ReadVersion2(const ScopeFiles& scope, format::HostMemory& memory) {
  const Figures stat(scope.folder / "memory.stat");
  memory.shared = stat["shmem"];
  memory.cache = stat["active_file"] + stat["inactive_file"] + stat["slab_reclaimable"];
  memory.swap_left = Less(ReadFigure(scope.folder / "memory.swap.max").value_or(kUnlimited),
                          ReadFigure(scope.folder / "memory.swap.current").value_or(0));
}

}  // namespace

// Each line is "id:controllers:path". Version 2 has the controller unless version 1 has taken it.
std::optional<ScopeFiles> CgroupOf(pid_t pid) {
  std::optional<ScopeFiles> found;
  ForEachLine("/proc/" + std::to_string(pid) + "/cgroup", [&](std::string_view line) {
    const Fields fields = absl::StrSplit(std::string(line), absl::MaxSplits(':', 2));
    if (fields.size() < 3 || !fields[2].starts_with('/')) return;
    if (ListsMemory(fields[1])) found = {fields[2], Kind::kCgroupV1};
    if (fields[0] == "0" && !found) found = {fields[2], Kind::kCgroupV2};
  });
  return found;
}

// Each line is "id parent device root point options [tags] - type source options".
CgroupMounts::CgroupMounts() {
  ForEachLine("/proc/self/mountinfo", [&](std::string_view line) {
    const Fields fields = absl::StrSplit(std::string(line), ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) return;
    const bool version_1 = dash[1] == "cgroup" && ListsMemory(dash[3]);
    if (!version_1 && dash[1] != "cgroup2") return;
    mounts_.push_back({version_1 ? Kind::kCgroupV1 : Kind::kCgroupV2, Unescaped(fields[3]),
                       Unescaped(fields[4])});
  });
  // The mount that shows the most ancestors comes first.
  std::ranges::stable_sort(mounts_, {}, [](const Mount& at) { return at.root.native().size(); });
}

std::vector<ScopeFiles> CgroupMounts::ScopesOf(const ScopeFiles& cgroup) const {
  for (const Mount& mount : mounts_) {
    fs::path below = fs::path(cgroup.path).lexically_relative(mount.root);
    if (mount.kind != cgroup.kind || below.empty() || *below.begin() == "..") continue;
    if (below == ".") below.clear();
    std::vector<ScopeFiles> scopes;
    uint64_t lowest = kUnlimited;
    for (fs::path path = cgroup.path;; path = path.parent_path(), below = below.parent_path()) {
      const fs::path folder = mount.point / below;
      const uint64_t limit = LimitOf(mount.kind, folder);
      lowest = std::min(lowest, limit);
      if (scopes.empty() ? ReadFigure(folder / UsageFile(mount.kind)).has_value()
                         : limit != kUnlimited) {
        scopes.push_back({path, mount.kind, folder});
      }
      if (below.empty()) break;
    }
    if (scopes.empty()) continue;
    scopes[0].hidden_limit = mount.kind == Kind::kCgroupV1 &&
                             InheritedLimit(Figures(scopes[0].folder / "memory.stat")) < lowest;
    return scopes;
  }
  return {};
}

// The count of kills is read last: if it has not risen, the other figures are from before any kill.
std::optional<ScopeReading> ReadScope(const ScopeFiles& scope) {
  if (scope.kind == Kind::kMachine) return ReadMachine();
  const auto usage = ReadFigure(scope.folder / UsageFile(scope.kind));
  if (!usage) return std::nullopt;
  ScopeReading reading = {{scope.path, scope.kind, LimitOf(scope.kind, scope.folder)}};
  format::HostMemory& memory = reading.memory;
  const bool version_1 = scope.kind == Kind::kCgroupV1;
  version_1 ? ReadVersion1(scope, *usage, memory) : ReadVersion2(scope, memory);
  memory.cache = std::min(memory.cache, *usage);
  memory.used = *usage - memory.cache;
  if (memory.limit == kUnlimited) memory.limit = 0;
  CountKills(scope.folder / (version_1 ? "memory.oom_control" : "memory.events"), reading);
  return reading;
}

}  // namespace gputrace
