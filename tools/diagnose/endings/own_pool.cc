// An allocator that takes its memory once and then refuses by itself, as XLA's does. No call fails,
// so only the exception tells.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/endings/facts.h"

namespace gputrace {
namespace {

// Less is a library's workspace, and no pool.
constexpr uint64_t kLeastPool = 32 << 20;
// An exception follows the refusal that it tells of within this.
constexpr Time kRefusalToException = 60 * kSecond;

bool SaysOutOfGpuMemory(const Raised& raised) {
  const std::string text = absl::AsciiStrToLower(raised.type + ": " + raised.message);
  const auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
  if (has("host memory") || has("cpuallocator") || raised.type.starts_with("ray.")) return false;
  // A database or a server can be out of memory too.
  if (std::ranges::none_of(std::array{"resource_exhausted", "resourceexhausted", "gpu", "cuda",
                                      "cupy", "rmm", "pool size"},
                           has)) {
    return false;
  }
  return std::ranges::any_of(std::array{"out of memory", "outofmemory", "out_of_memory",
                                        "oom when allocating", "maximum pool size"},
                             has);
}

}  // namespace

std::vector<Finding> DiagnoseOwnPools(const Blame& blame) {
  std::vector<Finding> findings;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const Process& process = blame.process(id);
    const Raised* raised = process.FatalException();
    if (raised == nullptr || process.cards.empty() || !SaysOutOfGpuMemory(*raised)) continue;
    // The driver may refuse a pool its first size, and give it a smaller one.
    const bool refused = std::ranges::any_of(blame.index().FailuresOf(id), [&](const Failure* own) {
      return own->shortage == Shortage::kGpuMemory && !own->recovered &&
             own->last_time > raised->time - kRefusalToException;
    });
    std::vector<Holder> holders = blame.Holders(
        resources::kGpuMemory, HoldingsOf(blame.ledger(), id, resources::kGpuMemory, HeldAt::kPeak),
        Order::kByBytes);
    // PyTorch's refusals are recorded, so its cache is not that pool. NCCL has none.
    std::erase_if(holders, [](const Holder& holder) {
      return holder.owner == kPyTorch || holder.owner == kNcclOwner;
    });
    if (refused || holders.empty()) continue;
    std::erase_if(holders, [owner = holders[0].owner](const Holder& holder) {
      return holder.owner != owner;
    });
    const uint64_t pool = TotalOf(holders).bytes;
    if (pool < kLeastPool) continue;
    Finding finding = {.cause = &causes::kOwnPool,
                       .severity = Severity::kError,
                       .failure = FailedCall{.call = "the pool",
                                             .error = raised->type,
                                             .process = id,
                                             .time = raised->time,
                                             .site = blame.SiteOf({id, raised->stack}),
                                             .stack = raised->stack},
                       .time = raised->time};
    uint64_t capacity = 0;
    for (const CardUse& use : process.cards)
      capacity += use.peak_bytes >= kLeastPool ? blame.ledger().cards[use.card].capacity : 0;
    finding.facts.Set(PoolRefused{*raised, pool, capacity});
    blame.Accuse(finding, std::move(holders));
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace gputrace
