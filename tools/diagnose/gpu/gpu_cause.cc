#include "tools/diagnose/gpu/gpu_cause.h"

#include <algorithm>
#include <array>

#include "tools/diagnose/gpu/pile.h"
#include "tools/diagnose/gpu/roles.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// A context, a stream or a module does not say what it needs. It is well under this.
constexpr uint64_t kUnknownRequest = uint64_t{1} << 30;
// The driver rounds requests up, and keeps a little for itself.
constexpr uint64_t kRounding = uint64_t{32} << 20;
// A job that keeps growing always fails by a little, which anything else on the card would have
// covered. So waste is blamed ahead of live memory only from a tenth of the card, and what somebody
// may well need from a quarter.
constexpr uint64_t kWasteShare = 10;
constexpr uint64_t kRivalShare = 4;
// One call frees the idle cache, so it is blamed as soon as it would hold a communicator's buffers.
constexpr uint64_t kLeastIdle = uint64_t{256} << 20;

// PyTorch alone makes 128 streams for each card, and a library a handle for each thread.
constexpr uint64_t kManyObjects = 200;
constexpr uint64_t kManyHandles = 16;
// No stream, module or graph takes more on average.
constexpr uint64_t kMostPerObject = uint64_t{64} << 20;
// The survey of a refusal begins within this.
constexpr Time kSurveyDelay = 3 * kSecond;

struct Rival {
  const Cause* cause;
  uint64_t bytes;
  uint64_t least;
};

std::array<Rival, 5> SuspectsIn(const GpuEvidence& e) {
  const uint64_t waste = e.table.capacity / kWasteShare;
  const uint64_t rival = e.table.capacity / kRivalShare;
  const bool curable = e.user.releasable >= std::max(kLeastIdle, e.shortfall);
  // Where NVML's pids are not ours, stray contexts lie in what is not traced.
  const bool hidden = !e.strays.empty() && !(e.scene.reading && e.scene.reading->pids_are_ours);
  return {{{&causes::kIdleCache, e.unused(), curable ? 0 : waste},
           {&causes::kFragmentation, e.pinned_idle(), waste},
           {&causes::kOtherLibrary, e.library.bytes, rival},
           {&causes::kOtherProcess, BytesIn(e.table, kOtherProcesses), rival},
           {&causes::kStrayRanks, BytesIn(e.table, kOtherRanks) + (hidden ? e.untraced : 0),
            e.strays.empty() ? rival : waste}}};
}

// The driver's refusal that a tensor's stands for, or else the failure itself.
const Failure& RefusalBeneath(const Blame& blame, const Failure& failure) {
  const Failure* nearest = &failure;
  Time least = INT64_MAX;
  for (const Failure* other : blame.index().FailuresOf(failure.process)) {
    if (!failure.driver_refused || !other->superseded) continue;
    const Time distance = std::abs(other->time - failure.time);
    if (distance < least) std::tie(nearest, least) = std::pair(other, distance);
  }
  return *nearest;
}

// PyTorch's error comes after the driver's, which is the one that may have waited.
const ModelOutline* OutlineAt(const Process& process, const Failure& failure,
                              const Failure& beneath) {
  const ModelOutline* latest = nullptr;
  for (const ModelOutline& outline : process.training.outlines) {
    if (outline.time >= std::min(failure.time, beneath.time) &&
        outline.time <= failure.time + kSurveyDelay)
      latest = latest == nullptr || outline.time <= failure.last_time ? &outline : latest;
  }
  return latest;
}

// What a stream takes is not traced. A library's handle has blocks, from the line that made it.
void FindObjects(const Blame& blame, GpuEvidence& e) {
  const auto neighbours = std::ranges::find(e.table.rows, kOtherProcesses, &CardRow::owner);
  const bool guessed = neighbours != e.table.rows.end() && neighbours->inferred;
  const uint64_t hidden =
      e.untraced +
      (guessed ? Less(neighbours->bytes, blame.ledger().cards[e.scene.card].used_before.value_or(0))
               : 0);
  for (const auto& [name, holdings] : e.failure.scene->gpu_objects) {
    const ResourceId resource(name);
    std::vector<Holder> holders = blame.Holders(resource, holdings, Order::kByCount);
    if (holders.empty() || resource == resources::kEvent) continue;
    const Holder& top = holders[0];
    uint64_t bytes = 0;
    if (resource->provider == Resource::Provider::kCuda) {
      if (top.amount.count >= kManyObjects && hidden / top.amount.count <= kMostPerObject)
        bytes = hidden;
    } else if (top.amount.count >= kManyHandles) {
      for (const Holder& blocks : e.table.holders) {
        const bool theirs =
            blocks.resource == resources::kGpuMemory && SameSite(blocks.site, top.site) &&
            blocks.amount.count >= top.amount.count &&
            blocks.owner ==
                (resource->provider == Resource::Provider::kCublas ? kCublasOwner : kCudnnOwner);
        bytes += theirs ? blocks.amount.bytes : 0;
      }
    }
    if (bytes <= e.objects_bytes || bytes < std::max(e.shortfall, e.table.capacity / kRivalShare))
      continue;
    e.objects = std::move(holders);
    e.objects_bytes = bytes;
  }
}

}  // namespace

bool MayLackAddresses(const Blame& blame, const Failure& failure) {
  const uint64_t limit = failure.scene->limits.address_space;
  if (limit == 0) return false;
  const uint64_t used =
      blame.process(failure.process).peak_memory.value_or(format::Sample()).address_space;
  const ResourceId resource(failure.resource);
  return resource == resources::kGpuRange || resource == resources::kContext ||
         failure.scene->card == nullptr || used + failure.size + kRounding >= limit;
}

GpuEvidence::GpuEvidence(const Blame& blame, const Failure& failure)
    : failure(failure),
      scene(*failure.scene->card),
      table(TableOf(blame, scene, failure.process)),
      asker(blame.OriginOf(failure.stack).owner),
      survived(blame.Survived(failure)),
      cache_emptied(failure.driver_refused && !failure.cache_kept),
      expandable(ResourceId(RefusalBeneath(blame, failure).resource) == resources::kGpuHandle),
      driver_missed(
          blame.process(failure.process).attach.value_or(format::Attach()).driver_missed != 0),
      free_bytes(BytesIn(table, kFree)),
      untraced(BytesIn(table, kNotTraced)),
      shortfall(failure.size - (table.measured ? std::min(failure.size, free_bytes) : 0)),
      live_owner(kPyTorch),
      live(BytesIn(table, kPyTorch, CardRow::Part::kLive)) {
  for (const CardUser& other : scene.users) {
    const CardUse* use = UseOf(blame.process(other.process), scene.card);
    const Holding context = {.process = other.process,
                             .stack = use->context.value_or(0),
                             .what = "context",
                             .amount = {1, other.traced}};
    if (IsStray(blame, other.process, scene.card)) strays.push_back(context);
    if (other.process == failure.process) {
      user = other;
    } else if (other.has_context || other.traced != 0) {
      company.push_back(context);
    }
  }
  if (live + user.idle == 0 && !for_tensor()) {
    live_owner = asker;
    live = BytesIn(table, asker, CardRow::Part::kAllocated);
  }
  const auto row = std::ranges::find_if(table.rows, [&](const CardRow& at) {
    return at.part == CardRow::Part::kAllocated && at.owner != live_owner;
  });
  if (row != table.rows.end()) library = *row;
  // PyTorch has just released all that it can. Whatever else looks free is in a private pool.
  if (cache_emptied) table.releasable = 0;

  const Failure& beneath = RefusalBeneath(blame, failure);
  const bool had_room = table.measured && free_bytes >= beneath.size + kRounding;
  lacks_addresses = MayLackAddresses(blame, beneath) && (had_room || reserves());
  FindObjects(blame, *this);
  tensors = TensorsByRole(blame, user);
  outline = OutlineAt(blame.process(failure.process), failure, beneath);
  if (live_owner != kPyTorch || reserves()) return;
  pile = FindPile(blame, *this);
  if (!pile) need = EstimateNeed(blame, *this);
}

bool GpuEvidence::reserves() const { return ResourceId(failure.resource) == resources::kGpuRange; }

bool GpuEvidence::fits_expanded(bool giving_back) const {
  constexpr uint64_t kPage = 20 << 20;
  const uint64_t mapped = giving_back ? user.expanded_in_use : user.expanded;
  return !expandable && mapped + user.captured + failure.size + kPage <= room();
}

bool GpuEvidence::for_tensor() const { return ResourceId(failure.resource) == resources::kTensor; }

bool GpuEvidence::flushed() const {
  return survived && !for_tensor() && asker == kPyTorch && failure.size != 0 &&
         user.releasable != 0;
}

const Cause& CauseOf(const GpuEvidence& e) {
  const uint64_t request = e.failure.size;
  const uint64_t capacity = e.table.capacity;
  const uint64_t overhead = std::min({e.untraced, kUnknownRequest, capacity});
  if (e.lacks_addresses) return causes::kGpuAddresses;
  if (e.reserves()) return causes::kGpuUnexplained;
  const bool crowded = !e.objects.empty() && e.objects_bytes >= std::max(e.live, e.unused());
  if (crowded && (request == 0 || request + kRounding > e.free_bytes))
    return causes::kLeakedHandles;
  if (capacity != 0 && request > capacity - overhead) return causes::kOversized;
  const bool driver_seen =
      !e.driver_missed && (e.user.has_context || e.user.live + e.user.idle != 0);
  if (e.for_tensor() && !e.failure.driver_refused && driver_seen) return causes::kMemoryFraction;
  if (e.flushed()) return causes::kIdleCache;
  const uint64_t need =
      request != 0 ? request + kRounding : std::min(kUnknownRequest, capacity / 2);
  if (e.table.measured && e.free_bytes >= need) return causes::kGpuUnexplained;

  auto suspects = SuspectsIn(e);
  // Gaps follow from what grows. And if the step needs more than the card has, they do not matter.
  const bool too_large = !e.pile && !e.need.at_least && e.need.Peak() > e.room();
  if (too_large || (e.pile && (e.pile->extended || e.pile->bytes() >= e.pinned_idle())))
    suspects[1].bytes = 0;
  std::ranges::stable_sort(suspects, std::greater(), &Rival::bytes);
  for (const Rival& suspect : suspects) {
    if (suspect.bytes > 0 && suspect.bytes >= std::max(e.shortfall, suspect.least)) {
      return *suspect.cause;
    }
  }
  if (!e.pile && capacity != 0 && request >= capacity / 2 && request > capacity - e.free_bytes) {
    return causes::kOversized;
  }
  // Unmeasured, what is not traced lies in the free row.
  const uint64_t unknown =
      e.table.measured ? e.untraced : e.free_bytes - std::min(e.free_bytes, request);
  if (std::max(suspects[0].bytes, e.live) <= unknown) return causes::kGpuUnexplained;
  return suspects[0].bytes > e.live ? *suspects[0].cause : causes::kLiveMemory;
}

}  // namespace gputrace
