#include "tools/inspect/hits.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "tools/inspect/native.h"

namespace gputrace::inspect {
namespace {

// A smaller claim is one block, and is all its owner's. A larger one may be an arena or a pool, in
// which a few objects must not answer for the rest.
constexpr uint64_t kSmallestPool = 128 << 10;

// As from an image to its description, to its list of blocks, and to its pixels.
constexpr int kDeepestLead = 2;
constexpr size_t kMostBlocksOfObject = 16;
constexpr uint64_t kMostBytesScanned = 512;
// A pointer in native memory may be stale or borrowed, but not in one object after another.
constexpr size_t kFewestAgreeingObjects = 4;

class LeadFinder {
 public:
  LeadFinder(ObjectReader& reader, std::span<const Claim> known)
      : reader_(&reader), index_(known) {}

  void Follow(Address pointer, NodeId node, const Type* type) {
    Memory& memory = reader_->memory();
    std::vector<std::pair<Address, int>> queue = {{pointer, 0}};
    for (size_t next = 0, scanned = 0; next < queue.size(); ++next) {
      const auto [block, depth] = queue[next];
      // Allocators align what they hand out.
      if (const auto* range = index_.Holding(block);
          range != nullptr && block - range->start <= 64) {
        leads.push_back({range->start, node, type, depth == 0});
      }
      if (depth == kDeepestLead || scanned == kMostBlocksOfObject ||
          memory.RegionOf(block).kind != Region::Kind::kAnonymous) {
        continue;
      }
      const uint64_t size = std::min(MallocSize(memory, block), kMostBytesScanned);
      if (size == 0 || reader_->types().Of(block) != nullptr || !scanned_.insert(block).second)
        continue;
      ++scanned;
      for (Address field = block; field < block + size; field += kWord) {
        const Address target = memory.Read(field);
        if (LooksLikePointer(target)) queue.emplace_back(target, depth + 1);
      }
    }
  }

  bool has_claims() const { return !index_.empty(); }

  std::vector<Lead> leads;

 private:
  ObjectReader* reader_;
  ClaimIndex index_;
  absl::flat_hash_set<Address> scanned_;
};

}  // namespace

ClaimIndex::ClaimIndex(std::span<const Claim> claims) {
  for (uint32_t i = 0; i < claims.size(); ++i) {
    const Claim& claim = claims[i];
    if (claim.kind == Claim::Kind::kMemory && (claim.key | claim.size) >> 62 == 0) {
      ranges_.push_back({claim.key, claim.key + std::max<uint64_t>(claim.size, 1), i});
    }
  }
  std::ranges::sort(ranges_, {}, &Range::start);
  for (size_t i = 1; i < ranges_.size(); ++i) {
    ranges_[i - 1].end = std::min(ranges_[i - 1].end, ranges_[i].start);
  }
}

std::span<const ClaimIndex::Range> ClaimIndex::From(Address address) const {
  return {std::ranges::upper_bound(ranges_, address, {}, &Range::end), ranges_.end()};
}

const ClaimIndex::Range* ClaimIndex::Holding(Address address) const {
  const std::span<const Range> from = From(address);
  return !from.empty() && from[0].start <= address ? from.data() : nullptr;
}

std::vector<Lead> FollowOpaquePointers(ObjectReader& reader, const Heap& heap,
                                       std::span<const Claim> known) {
  constexpr size_t kMostFollowed = 200'000;
  LeadFinder finder(reader, known);
  if (!finder.has_claims()) return {};
  for (const OpaquePointer& pointer :
       std::span(heap.opaque).first(std::min(heap.opaque.size(), kMostFollowed))) {
    if (reader.deadline().Passed() || finder.leads.size() > kMostFollowed) break;
    finder.Follow(pointer.target, pointer.node,
                  reader.types().Of(heap.nodes[pointer.node].address));
  }
  std::vector<Lead>& leads = finder.leads;
  std::ranges::sort(
      leads, {}, [](const Lead& lead) { return std::tuple(lead.block, !lead.direct, lead.node); });
  leads.erase(std::ranges::unique(leads, {}, &Lead::block).begin(), leads.end());
  return std::move(leads);
}

Hits::Hits(const Heap& heap, std::span<const Claim> claims, std::span<const Lead> leads)
    : heap_(&heap), claims_(claims), index_(claims), owned_(claims.size()) {
  ForEachOwner([&](const Hit& hit) { owned_[hit.claim] += hit.weight; });
  AcceptLeads(leads);
}

void Hits::AcceptLeads(std::span<const Lead> leads) {
  std::vector<std::pair<const Lead*, uint32_t>> found;
  absl::flat_hash_map<const Type*, absl::flat_hash_set<NodeId>> objects;
  for (const Lead& lead : leads) {
    const auto* range = index_.Holding(lead.block);
    if (range == nullptr || range->start != lead.block || IsOwned(range->claim)) continue;
    found.emplace_back(&lead, range->claim);
    objects[lead.type].insert(lead.node);
  }
  for (const auto& [lead, claim] : found) {
    if (!lead->direct && objects[lead->type].size() < kFewestAgreeingObjects) continue;
    owned_[claim] = std::max<uint64_t>(claims_[claim].size, 1);
    led_.push_back({.node = lead->node, .claim = claim, .weight = owned_[claim]});
  }
}

void Hits::ForEachOwnerOfMemory(HitFunction visit) const {
  const ClaimIndex::Range* range = nullptr;
  for (NodeId id = 1; id < heap_->nodes.size(); ++id) {
    const Node& node = heap_->nodes[id];
    if (node.size == 0) continue;
    if (range == nullptr || node.address < range->start || node.address >= range->end) {
      range = index_.Holding(node.address);
    }
    if (range != nullptr) visit({.node = id, .claim = range->claim, .weight = node.size});
  }
  for (const Extent& extent : heap_->extents) {
    const Address end = extent.start + extent.size;
    const bool from_malloc = extent.block <= Block::kCpu;
    for (const ClaimIndex::Range& part : index_.From(extent.start)) {
      // A block of malloc's that sticks out of its claim was misread, or is not the one claimed.
      if (part.start >= end ||
          (from_malloc && (extent.start < part.start || end > part.end + kPage)))
        break;
      visit({.node = extent.node,
             .claim = part.claim,
             .weight = std::min(end, part.end) - std::max(extent.start, part.start),
             .buffer_size = extent.block == Block::kMapped ? 0 : extent.size});
    }
  }
}

void Hits::ForEachOwner(HitFunction visit) const {
  if (!index_.empty()) ForEachOwnerOfMemory(visit);
  const auto name = [](const auto& thing) { return std::pair(thing.kind, thing.key); };
  for (uint32_t i = 0; i < claims_.size(); ++i) {
    const auto found = std::ranges::lower_bound(heap_->handles, name(claims_[i]), {}, name);
    if (found != heap_->handles.end() && name(*found) == name(claims_[i])) {
      visit({.node = found->node, .claim = i, .weight = 1});
    }
  }
  for (const Hit& hit : led_) visit(hit);
}

void Hits::ForEach(HitFunction visit) const {
  __extension__ using Wide = unsigned __int128;
  // Rounding the running sums, and not the shares, lets the shares add up.
  std::vector<std::pair<uint64_t, uint64_t>> so_far(claims_.size());
  ForEachOwner([&](Hit hit) {
    const Claim& claim = claims_[hit.claim];
    const uint64_t owned = owned_[hit.claim];
    const bool sparse =
        claim.kind == Claim::Kind::kMemory && claim.size >= kSmallestPool && owned < claim.size / 2;
    auto& [bytes, weight] = so_far[hit.claim];
    bytes += hit.weight;
    const auto sum =
        static_cast<uint64_t>(Wide{claim.weight} * bytes / (sparse ? claim.size : owned));
    hit.weight = sum - std::exchange(weight, sum);
    visit(hit);
  });
}

}  // namespace gputrace::inspect
