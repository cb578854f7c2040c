#include "tools/diagnose/nccl/missing_ranks.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/ledger/launch.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using format::Launcher;

constexpr size_t kMissingRangesListed = 8;

struct World {
  std::set<uint32_t> ranks;
  bool promised = false;
};

// A Python program that sets RANK for itself passes it on to its helpers, and to no other rank.
bool SetFromWithin(const Ledger& ledger, const Process& process) {
  for (auto at = process.parent; at; at = ledger.processes[*at].parent) {
    const Process& above = ledger.processes[*at];
    const auto launch = LaunchOf(above);
    if (above.python_version != 0 && (!launch || launch->launcher != Launcher::kPlain)) return true;
  }
  return false;
}

std::string_view WhoseRanks(Launcher launcher) {
  switch (launcher) {
    case Launcher::kTorchrun:
      return "torchrun's";
    case Launcher::kOpenMpi:
      return "mpirun's";
    case Launcher::kSlurm:
      return "the Slurm step's";
    case Launcher::kPlain:
      break;
  }
  return "the job's";
}

// "rank 3", or "ranks 1, 8-15". Empty if none is missing.
std::string Absent(std::set<uint32_t> ranks, uint32_t size) {
  const size_t count = size - ranks.size();
  ranks.insert(size);
  std::vector<std::string> ranges;
  uint32_t next = 0;
  for (const uint32_t rank : ranks) {
    if (next < rank)
      ranges.push_back(next + 1 == rank ? std::to_string(next)
                                        : fmt::format("{}-{}", next, rank - 1));
    next = rank + 1;
  }
  const bool cut = ranges.size() > kMissingRangesListed;
  ranges.resize(std::min(ranges.size(), kMissingRangesListed));
  if (count == 0) return {};
  return fmt::format("{} {}{}", count == 1 ? "rank" : "ranks", absl::StrJoin(ranges, ", "),
                     cut ? fmt::format(" and more ({} in all)", Count(count)) : "");
}

}  // namespace

std::vector<std::string> MissingRanks(const Ledger& ledger) {
  std::map<std::tuple<Launcher, uint32_t, uint64_t>, World> worlds;
  for (const Process& process : ledger.processes) {
    const auto launch = process.rank ? LaunchOf(process) : std::nullopt;
    if (!launch || launch->rank >= launch->size) continue;
    World& world = worlds[{launch->launcher, launch->size, launch->id}];
    world.ranks.insert(launch->rank);
    world.promised |= launch->launcher != Launcher::kPlain || !SetFromWithin(ledger, process);
  }
  std::set<std::string> gaps;
  for (const auto& [launch, world] : worlds) {
    const auto& [launcher, size, id] = launch;
    const std::string absent = Absent(world.ranks, size);
    if (!world.promised || absent.empty()) continue;
    gaps.insert(fmt::format(
        "No trace of {} of {} {}: a host's folder or pack is not among these, or {} ran untraced "
        "or never started.",
        absent, WhoseRanks(launcher), Count(size), size - world.ranks.size() == 1 ? "it" : "they"));
  }
  return {gaps.begin(), gaps.end()};
}

}  // namespace gputrace
