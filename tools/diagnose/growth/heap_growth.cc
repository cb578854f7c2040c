// `host-growth` with the cause `heap`. docs/heap.md gives the rules.
#include <algorithm>
#include <cmath>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/forecast.h"
#include "tools/diagnose/growth/heap_leak.h"
#include "tools/diagnose/host/heap_holders.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/suppressions.h"
#include "tools/ledger/live_holdings.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Blocks that outweigh the process's resident memory so many times are mostly address space.
constexpr uint64_t kLeastWrittenShare = 4;
constexpr size_t kOtherHolders = 2;
constexpr uint64_t kOtherHolderShare = 10;
constexpr uint64_t kManyBlocks = 16;

bool IsPyTorch(const Holder& holder) {
  return holder.native && OwnerOf(holder.native->library) == kPyTorch;
}

bool Untouched(const Process& process, const HeapLeak& leak) {
  const Series& anonymous = process.memory.anonymous;
  if (anonymous.empty()) return false;
  const Time seen = std::min(anonymous.points().back().time, leak.growth.top);
  uint64_t held = 0;
  for (const HeapShare& share : leak.shares) held += share.source->held.At(seen);
  return anonymous.High(0, seen) < held / kLeastWrittenShare;
}

// Of the holder's heaviest stack, as its others may make blocks of quite another size.
std::string BlockSize(const Holder& holder, const HeapLeak& leak) {
  const HeapSource& source =
      *std::ranges::find(leak.shares, holder.stack, [](const HeapShare& share) {
         return share.source->stack;
       })->source;
  if (holder.amount.count < kManyBlocks || source.blocks == 0) return "";
  return fmt::format(", in blocks of about {}", Bytes(source.allocated / source.blocks));
}

std::string WhoAllocates(const Holder& top, const HeapLeak& leak, uint64_t total) {
  const std::string part =
      top.amount.bytes * 20 >= total * 19 ? "It" : Bytes(top.amount.bytes) + " of it";
  const std::string blocks = BlockSize(top, leak);
  if (!top.native || top.native->interpreter)
    return fmt::format("{} is {}{}, from", part, top.native ? "Python's objects" : "malloc's",
                       blocks);
  const NativeCall& call = *top.native;
  const bool same = top.site.file == call.file && top.site.line == call.line;
  return fmt::format("{} comes from {} in {}{}{}, {}", part, NativeFunction(call), call.library,
                     call.version.empty() ? "" : ", version " + call.version, blocks,
                     same ? "at" : "called from");
}

void AddOtherHolders(Finding& finding, const std::vector<Holder>& holders, uint64_t total) {
  for (size_t i = 1; i < holders.size() && i <= kOtherHolders; ++i) {
    const Holder& holder = holders[i];
    if (holder.amount.bytes < total / kOtherHolderShare) break;
    const bool native = holder.native && !holder.native->interpreter;
    finding.evidence.push_back(
        {fmt::format("Another {} comes from{}", Bytes(holder.amount.bytes),
                     native ? " " + NativePlace(*holder.native) + ", at" : ""),
         holder.site});
  }
}

// Whoever sees memory grow inside such a library first suspects its handles.
void AddHandleBalance(Finding& finding, const Process& process, const std::string& library,
                      const Growth& growth) {
  const bool cudnn = library == kCudnnOwner;
  if (!cudnn && library != kCublasOwner) return;
  uint64_t created = 0;
  uint64_t destroyed = 0;
  for (const auto& [resource, account] : AccountsOf(process)) {
    if (resource->provider != (cudnn ? Resource::Provider::kCudnn : Resource::Provider::kCublas))
      continue;
    const auto piles_up = [&](const Tally& tally) {
      return tally.peak.count >= resource->least_growth.count &&
             tally.course.Highest().count > tally.course.At(growth.from + growth.span() / 3).count;
    };
    if (std::ranges::any_of(account.tallies, piles_up)) return;
    created += account.acquired;
    destroyed += account.released;
  }
  if (created == 0) return;
  finding.evidence.push_back({fmt::format(
      "{} balance: {} created and {} destroyed. They are not the leak.",
      cudnn ? "cuDNN's descriptors" : "cuBLAS's handles", Count(created), Count(destroyed))});
}

std::vector<std::string> Cure(const Holder& top, bool never_freed) {
  const NativeCall call = top.native.value_or(NativeCall());
  const std::string_view name = BaseName(call.library);
  if (IsPyTorch(top)) {
    return {
        "Keep loss.item() or x.detach(), not a tensor with its graph, and evaluate under "
        "torch.no_grad(). If the tensors are kept on purpose, bound how many."};
  }
  // A package's blocks, such as NumPy's, belong to Python objects. NVIDIA's libraries have none.
  const std::string_view package = PackageOf(call.library);
  if (!top.native || call.interpreter || IsStandardLibrary(call.library) ||
      (!never_freed && !call.foreign && !package.empty() && package != "nvidia")) {
    return {"Find the list, dict or cache that keeps what this line makes, and bound or clear it."};
  }
  const std::string no_allocator = "Another malloc would not help: nothing frees these blocks.";
  if (call.line != 0 && !IsInstalled(call.library))
    return {fmt::format("Free what {}:{} allocates.", BaseName(call.file), call.line),
            no_allocator};
  return {
      fmt::format("Unless the call hands over something for you to free, the leak is inside {}. "
                  "Try another version, and tell its makers of this function.",
                  name),
      no_allocator};
}

Finding Explain(const Blame& blame, const HeapLeak& leak) {
  const Process& process = blame.process(leak.process);
  const Growth& growth = leak.growth;
  const bool excused = leak.excuse != Excuse::kNone;
  uint64_t total = 0;
  double variance = 0;
  for (const HeapShare& share : leak.shares) {
    total += share.bytes;
    variance += share.source->VarianceOf(share.bytes);
  }
  std::vector<Holder> holders = HeapHolders(blame, leak.shares);
  const Holder& top = holders[0];
  Finding finding = {.cause = &causes::kHeap,
                     .severity = leak.severity,
                     .summary = fmt::format(
                         fmt::runtime(excused ? "For a while the heap grew, to about {}{} ({})"
                                              : "The heap keeps growing: about {} so far{} ({})"),
                         Bytes(total),
                         top.native && !top.native->interpreter && top.amount.bytes * 2 > total
                             ? fmt::format(", from {}", BaseName(top.native->library))
                             : "",
                         blame.Who(leak.process)),
                     .time = growth.from};
  finding.evidence.push_back({WhoAllocates(top, leak, total), top.site});
  AddOtherHolders(finding, holders, total);
  const auto error = static_cast<uint64_t>(2 * std::sqrt(variance));
  finding.evidence.push_back({fmt::format(
      "It piled up for {} without levelling off{}.{}", Duration(growth.span()),
      leak.never_freed && !IsPyTorch(top) ? ", and was not freed even at exit" : "",
      error < total / 100
          ? ""
          : fmt::format(" Sampling gives its size to within {}.", Percent(error, total)))});
  if (top.native) AddHandleBalance(finding, process, OwnerOf(top.native->library), growth);

  if (Untouched(process, leak)) {
    finding.severity = Severity::kNote;
    finding.evidence.push_back({"Most of it was never written to, and takes only address space."});
  } else if (excused) {
    finding.evidence.push_back({std::string(Describe(leak.excuse))});
  } else {
    if (IsHarmless(leak.gain, growth) && !leak.lost) finding.severity = Severity::kNote;
    AddHostSplit(blame, finding, leak.process, growth.from, growth.top);
    Foresee(finding, HostForecast(blame.ledger(), leak.process, resources::kHeap, leak.gain,
                                  growth.from, growth.to));
  }
  finding.advice = Cure(top, leak.never_freed);
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseHeapGrowth(const Blame& blame) {
  std::vector<Finding> findings;
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    const auto whole = FindHeapLeak(blame, id);
    if (!whole) continue;
    // What each suppression covers is judged apart from the rest.
    std::set<std::optional<size_t>> rules;
    for (const HeapShare& share : whole->shares)
      rules.insert(RuleFor(blame, {id, share.source->stack}));
    for (const auto& rule : rules) {
      const auto covered = [&](StackId stack) { return RuleFor(blame, {id, stack}) == rule; };
      if (const auto leak = rules.size() == 1 ? whole : FindHeapLeak(blame, id, covered))
        findings.push_back(Explain(blame, *leak));
    }
  }
  return findings;
}

}  // namespace gputrace
