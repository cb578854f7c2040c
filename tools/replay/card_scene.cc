// Lays a process's tensors over its cache, to tell live from idle and what could be given back.
#include <algorithm>
#include <set>

#include "tools/ledger/live_holdings.h"
#include "tools/replay/addresses.h"
#include "tools/replay/device_memory.h"
#include "tools/replay/holdings.h"

namespace gputrace {
namespace {

using format::GpuKind;

struct Span {
  uint64_t start;
  uint64_t end;
  StackId stack;
  bool captured = false;
  bool joins = false;  // A piece of an expandable segment, which is one with its neighbours.
};

Span SpanOf(uint64_t start, uint64_t size, StackId stack, bool captured = false,
            bool joins = false) {
  return {start, EndOfRange(start, size), stack, captured, joins};
}

// Both are sorted by address.
void Overlay(const std::vector<Span>& segments, const std::vector<Span>& tensors, CardUser& user) {
  HoldingSums idle_segments;
  HoldingSums pinning;
  auto first = tensors.begin();
  uint64_t run = 0;  // The free bytes just before `at`.
  uint64_t at = 0;
  for (const Span& segment : segments) {
    if (!segment.joins || segment.start != at) run = 0;
    at = segment.start;
    while (first != tensors.end() && first->end <= at) ++first;
    uint64_t idle = 0;
    const auto pass_free = [&](uint64_t until) {
      const uint64_t size = until - std::min(until, at);
      idle += size;
      run += size;
      if (!segment.captured) user.largest_free = std::max(user.largest_free, run);
    };
    const Span* smallest = nullptr;
    for (auto tensor = first; tensor != tensors.end() && tensor->start < segment.end; ++tensor) {
      pass_free(tensor->start);
      run = 0;
      at = std::max(at, std::min(tensor->end, segment.end));
      if (smallest == nullptr || tensor->end - tensor->start < smallest->end - smallest->start)
        smallest = &*tensor;
    }
    pass_free(segment.end);
    at = segment.end;
    user.idle += idle;
    if (segment.captured || smallest == nullptr) {
      (segment.captured ? user.captured : user.releasable) += idle;
      if (idle != 0)
        idle_segments.Add({.process = user.process, .stack = segment.stack, .what = kCacheSegment},
                          idle, "");
    } else if (idle != 0) {
      const uint64_t size = smallest->end - smallest->start;
      pinning.Add({.process = user.process, .stack = smallest->stack, .what = "tensor"}, size, "")
          .amount.bytes += idle - size;
    }
  }
  user.idle_segments = idle_segments.Take();
  user.pinning = pinning.Take();
}

}  // namespace

std::vector<Holding> DeviceMemory::TensorsOn(uint64_t device) const {
  std::vector<std::tuple<StackId, uint64_t, uint64_t>> tensors;
  for (const auto& [address, tensor] : tensors_) {
    if (tensor.traits.device == device)
      tensors.emplace_back(tensor.stack, clock_.StepOf(tensor.tick), tensor.size);
  }
  std::ranges::sort(tensors);
  const auto age = [&](uint64_t step) { return std::pair(step == 0, step == clock_.step()); };
  std::vector<Holding> holdings;
  for (const auto& [stack, step, size] : tensors) {
    if (holdings.empty() || holdings.back().stack != stack ||
        age(holdings.back().births.first) != age(step)) {
      holdings.push_back({.process = context_.process, .stack = stack, .what = "tensor"});
      Births& births = holdings.back().births = {step, step, 1};
      if (const auto found = sizes_.find(context_.ledger.stacks.PathOf(stack));
          found != sizes_.end()) {
        const Sizes& sizes = found->second;
        births.earlier_size = sizes.earlier;
        births.rises = sizes.rises;
        const uint64_t life = clock_.step() - step;
        births.queued = sizes.longest_life != 0 && life <= sizes.longest_life + 1 &&
                        clock_.tick() - sizes.last_ended <= 2 &&
                        clock_.tick() - sizes.longest_ended >= life / 2;
      }
    }
    Holding& holding = holdings.back();
    holding.births.steps += std::exchange(holding.births.last, step) != step ? 1 : 0;
    holding.amount = {holding.amount.count + 1, holding.amount.bytes + size};
    if (size != 0) ++holding.sizes[size];
  }
  return holdings;
}

CardUser DeviceMemory::Describe(CardId card) const {
  const uint64_t number = OnCard(card)->first;
  const Device& device = OnCard(card)->second;
  CardUser user = {
      .process = context_.process, .has_context = device.contexts > 0, .traced = device.traced()};
  user.pool_idle = user.traced - device.owned - device.pooled;
  // Without tensor records, as with another backend or no caching, the allocator's blocks are its
  // tensors.
  const bool cached = process().accounts.contains(format::kTensor);
  std::vector<Span> segments;
  HoldingSums blocks;
  const auto add = [&](const Block& block, std::optional<uint64_t> address, bool joins) {
    if (block.traits.device != number) return;
    if (block.traits.kind == GpuKind::kManaged) user.managed += block.size;
    if (!block.on_card()) return;
    if (cached && block.in_cache && address) {
      segments.push_back(SpanOf(*address, block.size, block.stack, block.traits.captured, joins));
      if (block.vacant && block.beside_vacant)
        user.stranded = {user.stranded.count + 1, user.stranded.bytes + block.size};
    } else {
      blocks.Add({.process = context_.process, .stack = block.stack, .what = "device block"},
                 block.size, "");
    }
  };
  if (const auto memory = blocks_.find(format::kGpuMemory); memory != blocks_.end()) {
    for (const auto& [address, block] : memory->second) add(block, address, false);
  }
  std::set<const Virtual*> seen;
  for (const auto& [address, range] : ranges_) {
    if (seen.insert(range.memory.get()).second) add(range.memory->block, address, true);
  }
  for (const auto& [handle, entry] : handles_) {
    if (seen.insert(entry.first.get()).second) add(entry.first->block, std::nullopt, false);
  }
  user.blocks = blocks.Take();

  std::vector<Span> spans;
  for (const auto& [address, tensor] : tensors_) {
    if (tensor.traits.device == number) spans.push_back(SpanOf(address, tensor.size, tensor.stack));
  }
  user.tensors = TensorsOn(number);
  user.progress = device.progress;
  user.progress.step = clock_.step();
  user.progress.has_model = clock_.has_model();
  user.progress.has_backward = clock_.has_backward();

  std::ranges::sort(segments, {}, &Span::start);
  std::ranges::sort(spans, {}, &Span::start);
  Overlay(segments, spans, user);
  for (const Span& segment : segments) user.live += segment.end - segment.start;
  user.live -= user.idle;
  return user;
}

void DeviceMemory::DescribeFailure(uint64_t device, Scene& scene) {
  if (pass_.role == TensorRole::kGradients) NoteOutliving();
  Device& state = DeviceOf(device);
  scene.card = cards_.Describe(state.card);
  scene.card->free_bytes = std::exchange(state.free_bytes, std::nullopt);

  // Small tensors lie in segments of one page either way.
  constexpr uint64_t kSmallPage = 2 << 20;
  std::set<uint64_t> small_pages;
  for (const auto& [address, tensor] : tensors_) {
    if (tensor.traits.device == device && tensor.size <= kLargeTensor)
      small_pages.insert(address / kSmallPage);
  }
  const uint64_t small = small_pages.size() * kSmallPage;
  for (CardUser& user : scene.card->users) {
    if (user.process != context_.process) continue;
    user.expanded = small + state.expandable.mapped();
    user.expanded_in_use = small + ExpandableSegment::PagesOf(PiecesOn(device));
  }

  for (const auto& [resource, account] : AccountsOf(process())) {
    const bool on_card = resource->provider == Resource::Provider::kCuda ||
                         resource->table == ResourceTable::kLibraryHandles;
    if (!on_card || account.live.count == 0) continue;
    const std::string name(resource->name);
    scene.gpu_objects[name] = LiveHoldings(context_.ledger, context_.process, name);
  }
}

void DeviceMemory::Describe(uint64_t device, Scene& scene) {
  if (device != 0) return DescribeFailure(device, scene);
  const auto pinned = process().accounts.find(format::kPinnedMemory);
  if (pinned == process().accounts.end()) return;
  for (const Tally& tally : pinned->second.tallies) {
    scene.holdings.push_back({.process = context_.process,
                              .stack = tally.stack,
                              .what = tally.what,
                              .amount = tally.live});
  }
}

}  // namespace gputrace
