// Processes that outlive the one that started them, and keep its memory in use.
#include <algorithm>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/endings/facts.h"
#include "tools/diagnose/hang/stands.h"

namespace gputrace {
namespace {

// Workers that leave with their parent have gone by the first. A DataLoader's idle ones look for
// their parent every 5 s, and have gone by the second.
constexpr Time kLeavingTogether = 1500 * kMillisecond;
constexpr Time kLeavingLate = 10 * kSecond;
constexpr uint64_t kLeastStraySegments = 16 << 20;

uint64_t BytesAtEnd(const Process& process, ResourceId resource) {
  const Account* account = FindAccount(process, resource);
  return account != nullptr ? account->live.bytes : 0;
}

// The driver frees a context's memory when the last copy of its fds is closed, and a fork copies
// them. An exec closes them.
bool InheritsContext(const Process& child, const Process& owner) {
  const Account* contexts = FindAccount(owner, resources::kContext);
  return child.forked && contexts != nullptr &&
         std::ranges::any_of(contexts->tallies, [&](const Tally& tally) {
           return tally.live.count != 0 && tally.since <= child.start;
         });
}

// Where it stood after its parent had gone, if that is known.
const ThreadStack* LastSeen(const Process& process, Time orphaned) {
  const Stalls& stalls = process.stalls;
  if (!stalls.latest.empty() && !stalls.latest.back().ended) return stalls.latest.back().main();
  return stalls.glimpse && stalls.glimpse->seen > orphaned ? stalls.glimpse->main() : nullptr;
}

bool WatchesItsParent(const Blame& blame, const ThreadStack& thread) {
  const std::vector<Frame> frames = blame.FramesOf(thread.stack);
  return std::ranges::any_of(frames, [](const Frame& frame) {
    return frame.file.ends_with("/torch/utils/data/_utils/worker.py");
  });
}

}  // namespace

std::vector<Finding> DiagnoseStrayProcesses(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  Stands stands(blame);
  std::map<std::pair<ProcessId, const Cause*>, Strays> groups;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = blame.process(id);
    if (!process.parent || process.successor || !blame.IsWorker(id)) continue;
    const ProcessId parent = ledger.LastImage(*process.parent);
    const Process& owner = blame.process(parent);
    const bool running = process.ending.how == Ending::How::kRunning;
    const Time outlived = (running ? ledger.end : process.ending.time) - owner.ending.time;
    if (!owner.ending.over() || outlived < (running ? kLeavingTogether : kLeavingLate)) continue;
    const ThreadStack* seen = LastSeen(process, owner.ending.time);
    if (seen != nullptr && outlived < kLeavingLate &&
        stands.Of(id, *seen).awaited == Awaited::kTask && WatchesItsParent(blame, *seen)) {
      continue;
    }
    // A script that ends well may leave a program running on purpose.
    const bool inherited =
        InheritsContext(process, owner) && BytesAtEnd(owner, resources::kGpuMemory) != 0;
    if (!inherited && !owner.ending.failed()) continue;
    const uint64_t on_gpu = BytesAtEnd(inherited ? owner : process, resources::kGpuMemory);
    const uint64_t shared = BytesAtEnd(process, resources::kShm);
    if (on_gpu == 0 && shared < kLeastStraySegments) continue;
    Strays& strays = groups[{parent, on_gpu != 0 ? &causes::kHoldsGpu : &causes::kHoldsShm}];
    strays.owner = parent;
    strays.processes.push_back(id);
    // Workers have the same segments, and the same of their parent's memory.
    strays.bytes = on_gpu != 0 && !inherited
                       ? strays.bytes + on_gpu
                       : std::max(strays.bytes, on_gpu != 0 ? on_gpu : shared);
    strays.inherited |= inherited;
    strays.running |= running;
    strays.outlived = std::max(strays.outlived, outlived);
  }

  std::vector<Finding> findings;
  for (const auto& [key, strays] : groups) {
    const Time orphaned = blame.process(strays.owner).ending.time;
    Finding finding = {.cause = key.second,
                       .severity = strays.running ? Severity::kError : Severity::kWarning,
                       .time = orphaned,
                       .identity = Identity{.number = strays.owner}};
    std::vector<Holding> holdings;
    for (const ProcessId id : strays.processes) {
      holdings.push_back({.process = strays.owner,
                          .stack = blame.process(id).started_by,
                          .what = kChildProcess,
                          .amount = {1, holdings.empty() ? strays.bytes : 0}});
      blame.Involve(finding, id);
      const ThreadStack* seen = LastSeen(blame.process(id), orphaned);
      if (seen != nullptr && finding.waits.empty()) finding.waits = {stands.WaiterOf(id, *seen)};
    }
    finding.holders = blame.Holders(resources::kProcesses, holdings, Order::kByCount);
    finding.facts.Set(strays);
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace gputrace
