#include "tools/diagnose/keepers/kept_by.h"

#include <algorithm>

#include "tools/diagnose/growth/work.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// A look is taken as a holder doubles, if there is time for one. One that saw less than this share
// of the holder may have seen something else.
constexpr uint64_t kLeastSeenShare = 64;
// A keeper speaks for its line if it has this share of what no other keeper has.
constexpr uint64_t kLeastKeptShare = 3;
// The last look at a refusal ends within this.
constexpr Time kLookAfterRefusal = 3 * kSecond;
// Of the holder, in quarters.
constexpr uint64_t kUpToDateQuarters = 3;

struct Window {
  Time from = 0;  // What was acquired before this did not grow.
  Time until = INT64_MAX;
};

Time SpanOf(const LineHeld::Share& share, Time from) {
  return std::max<Time>(share.newest - std::max(share.oldest, from), 0);
}

// A data set was acquired before the growth, and a buffer's contents in its last moments. What grew
// was acquired all through it.
const LineHeld::Share* GrownPart(const LineHeld& line, Time from, uint64_t least) {
  Time longest = 0;
  uint64_t unclaimed = line.weight;
  for (const LineHeld::Share& share : line.shares) {
    if (share.weight >= least) longest = std::max(longest, SpanOf(share, from));
    unclaimed -= std::min(unclaimed, share.weight);
  }
  const LineHeld::Share* best = nullptr;
  for (const LineHeld::Share& share : line.shares) {
    if (share.weight < least || share.newest < from || SpanOf(share, from) < longest / 2) continue;
    if (best == nullptr || share.weight > best->weight) best = &share;
  }
  const bool speaks =
      best != nullptr && best->weight >= (best->weight + unclaimed) / kLeastKeptShare;
  return speaks ? best : nullptr;
}

uint64_t BytesIn(const inspect::Contents& contents, ResourceId resource) {
  if (resource == resources::kTensor) return contents.gpu_tensors;
  if (resource == resources::kPinnedMemory) return contents.pinned_tensors;
  return contents.cpu_tensors + contents.shared_tensors + contents.arrays + contents.objects;
}

// The objects' own sizes are exact where the heap's samples are not, unless the keeper also has
// much that its objects do not tell of.
void Weigh(const Look& look, size_t keeper, ResourceId resource, KeptBy& kept) {
  for (const LineHeld& line : look.lines) {
    if (line.key.resource != resource) continue;
    for (const LineHeld::Share& share : line.shares)
      kept.total += share.keeper == keeper ? share.weight : 0;
  }
  const uint64_t own = BytesIn(look.keepers[keeper].contents, resource);
  const bool exact = resource->in_bytes() && own >= kept.total / 4 * kUpToDateQuarters;
  kept.estimated = !exact && resource == resources::kHeap;
  if (exact) kept.total = own;
}

// Owners are known by their modules, and files by their paths.
bool IsLibrarys(const StackTable& table, const inspect::Keeper& keeper) {
  const std::string module = keeper.owner.substr(0, keeper.owner.find('.'));
  if (!keeper.users) {
    // A class that came to a worker by pickle, as Ray's actors do, has no module there.
    for (uint32_t id = 1; id < table.functions.size(); ++id) {
      const std::string& file = table.functions[id].file;
      if (BaseName(file) == module + ".py" && IsUsersPython(file)) return false;
    }
    return true;
  }
  for (uint32_t id = 1; id < table.functions.size() && !module.empty(); ++id) {
    const std::string& file = table.functions[id].file;
    if (PackageOf(file) == module) return true;
    const bool its_file =
        file.ends_with("/" + module + ".py") || file.find("/" + module + "/") != std::string::npos;
    if (its_file && IsStandardLibrary(file) && file.find("/" + module + "/lib") == file.npos)
      return true;
  }
  return false;
}

// An fd from os.open, or a block from a ctypes call, is a mere number to Python.
bool MayBeNative(const Blame& blame, const Holder& holder) {
  if (holder.resource->within != nullptr || holder.resource == resources::kProcesses)
    return holder.resource == resources::kTensor;
  // What no tensor has of those is PyTorch's cache.
  if (holder.resource == resources::kPinnedMemory && holder.owner == kPyTorch) return false;
  const NativeCall call = blame.NativeCallOf(holder.stack);
  return !call.library.empty() && !call.interpreter && !IsStandardLibrary(call.library) &&
         holder.resource != resources::kGpuMemory;
}

Floors FloorsOfLine(const Blame& blame, ProcessId id, const LineKey& key) {
  const auto is_of_line = [&](StackId stack) {
    const bool near = key.file.empty() || blame.OriginOf(stack).site.line == key.line;
    return near && LineKeyOf(blame, key.resource, stack) == key;
  };
  std::vector<Floors> parts;
  if (key.resource == resources::kHeap) {
    for (const HeapSource& source : blame.process(id).heap.sources) {
      if (!source.held.empty() && is_of_line(source.stack)) parts.push_back(source.held.floors());
    }
  } else if (const Account* account = FindAccount(blame.process(id), key.resource)) {
    for (const Tally& tally : account->tallies) {
      if (is_of_line(tally.stack))
        parts.push_back(
            FloorsOf(tally, key.resource->in_bytes() ? Order::kByBytes : Order::kByCount));
    }
  }
  return SumOf(parts);
}

// Whether the line let go of most of so much after that time, and before it held most.
bool WasGivenBack(const Floors& floors, Time seen, Time until, uint64_t weight) {
  const auto first = std::ranges::upper_bound(floors, seen, {}, &Level::time);
  const auto last = std::ranges::upper_bound(first, floors.end(), until, {}, &Level::time);
  const auto top = std::ranges::max_element(first, last, {}, &Level::amount);
  return std::any_of(first, top, [&](const Level& level) { return level.amount < weight / 2; });
}

// A look that ran out of time may not have read the sources, which an earlier one has.
void RecallSite(const std::vector<Look>& looks, Time seen, inspect::Keeper& keeper) {
  for (const Look& look : looks) {
    for (const auto& [earlier, contents] : look.keepers) {
      const bool same = std::tie(earlier.how, earlier.path, earlier.owner, earlier.type) ==
                        std::tie(keeper.how, keeper.path, keeper.owner, keeper.type);
      if (look.time < seen && same && (earlier.site || look.gaps.empty()))
        keeper.site = earlier.site;
    }
  }
}

std::shared_ptr<KeptBy> KeeperOf(const Blame& blame, const Holder& holder, const Window& window) {
  const std::vector<Look>& looks = blame.process(holder.process).looks.all;
  if (looks.empty() || holder.stack == 0) return nullptr;
  const auto key = LineKeyOf(blame, holder.resource, holder.stack);
  if (!key) return nullptr;
  const uint64_t held = WeightOf(holder.resource, holder.amount);
  const Floors floors = FloorsOfLine(blame, holder.process, *key);
  // A function's locals are gone by the last look, and an earlier one has them.
  for (auto look = looks.rbegin(); look != looks.rend(); ++look) {
    const auto line = std::ranges::find(look->lines, *key, &LineHeld::key);
    if (look->time > window.until || line == look->lines.end()) continue;
    const LineHeld::Share* share = GrownPart(*line, window.from, held / kLeastSeenShare);
    if (share == nullptr || WasGivenBack(floors, look->time, window.until, share->weight)) continue;
    KeptBy kept = {.keeper = look->keepers[share->keeper].keeper,
                   .seen = look->time,
                   .share = share->weight,
                   .outdated = line->weight < held / 4 * kUpToDateQuarters};
    if (kept.keeper.how == inspect::How::kNative && !MayBeNative(blame, holder)) return nullptr;
    if (!kept.keeper.site && !look->gaps.empty()) RecallSite(looks, look->time, kept.keeper);
    Weigh(*look, share->keeper, key->resource, kept);
    kept.of_library = IsLibrarys(blame.ledger().stacks, kept.keeper);
    if (const auto& site = kept.keeper.site; site && IsUsersPython(site->file))
      kept.site = blame.SiteAt({Frame::Kind::kPython, site->function, site->file, site->line});
    return std::make_shared<KeptBy>(std::move(kept));
  }
  return nullptr;
}

}  // namespace

std::optional<LineKey> LineKeyOf(const Blame& blame, ResourceId resource, StackId stack) {
  using Table = Resource::Table;
  if (resource->table == Table::kSegments) resource = resources::kMapping;
  if (IsThread(resource)) resource = resources::kThread;
  constexpr std::array kReferredTo = {Table::kFds, Table::kMappings, Table::kHeap,
                                      Table::kGpuBlocks, Table::kTensors};
  if (std::ranges::count(kReferredTo, resource->table) == 0 && !IsThread(resource) &&
      resource != resources::kProcesses) {
    return std::nullopt;
  }
  const Origin& origin = blame.OriginOf(stack);
  if (resource == resources::kMapping && origin.by_allocator) return LineKey{resource};
  return LineKey{resource, origin.site.file, origin.site.line,
                 resource == resources::kHeap ? blame.NativeCallOf(stack).library : ""};
}

uint64_t WeightOf(ResourceId resource, const Amount& amount) {
  return resource->in_bytes() ? amount.bytes : amount.count;
}

bool IsAboutKeeping(const Finding& finding) {
  const Cause* cause = finding.cause;
  return !finding.holders.empty() && cause != &causes::kCopyOnWrite &&
         cause != &causes::kMallocRetained &&
         (cause->piles_up || cause->kind->grows || cause == &causes::kFdBurst ||
          cause == &causes::kKilled);
}

void AddKeepers(const Blame& blame, Finding& finding) {
  if (!IsAboutKeeping(finding)) return;
  Window window;
  if (finding.failure) window.until = finding.time + kLookAfterRefusal;
  if (finding.cause->kind->grows) window.from = finding.time;
  for (Holder& holder : finding.holders) {
    holder.kept_by = KeeperOf(blame, holder, window);
    // An arena is mapped for whichever line happens to find the others full.
    if (holder.kept_by && holder.kept_by->site &&
        LineKeyOf(blame, holder.resource, holder.stack)->file.empty()) {
      holder.site = *holder.kept_by->site;
    }
  }
  // Workers are told to end before the last look, and their pipes are still there.
  Holder& top = finding.holders[0];
  const auto pipes = std::ranges::find_if(finding.holders, [&](const Holder& holder) {
    return holder.kept_by && holder.resource == resources::kFd && SameSite(holder.site, top.site) &&
           holder.kept_by->keeper.how == inspect::How::kDirect;
  });
  if (top.resource == resources::kProcesses && !top.kept_by && pipes != finding.holders.end()) {
    top.kept_by = std::make_shared<KeptBy>(*pipes->kept_by);
    top.kept_by->share = top.kept_by->total = top.amount.count;
  }
}

bool HaveSameKeeper(const Holder& a, const Holder& b) {
  if (!a.kept_by || !b.kept_by || a.process != b.process) return false;
  const inspect::Keeper& first = a.kept_by->keeper;
  const inspect::Keeper& second = b.kept_by->keeper;
  return !first.path.empty() && first.path == second.path && first.owner == second.owner;
}

std::vector<std::string> GapsOfLooks(const Ledger& ledger, const std::vector<Finding>& findings) {
  std::set<std::string> gaps;
  for (const Finding& finding : findings) {
    if (!IsAboutKeeping(finding)) continue;
    const Holder& top = finding.holders[0];
    const std::vector<Look>& looks = ledger.processes[top.process].looks.all;
    const bool told = top.kept_by && top.kept_by->share >= WeightOf(top.resource, top.amount) / 2;
    if (!told && !looks.empty()) gaps.insert(looks.back().gaps.begin(), looks.back().gaps.end());
  }
  return {gaps.begin(), gaps.end()};
}

}  // namespace gputrace
