#include "tools/inspect/evidence.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kLongestChainChecked = 24;
constexpr size_t kMostObjectsSearched = 200'000;
constexpr size_t kMostTypesKept = 24;
constexpr size_t kLongestCycleShown = 16;

// The way from a keeper down to one of its hits.
struct Chain {
  std::vector<NodeId> nodes;  // Its first ones, without the keeper's.
  Hit hit;
  bool through_graph = false;
  size_t intact_from = 0;  // From this one on, each still refers to the next.
};

std::vector<Chain> ChainsOf(const Heap& heap, NodeId keeper, std::span<const Hit> samples) {
  std::vector<Chain> chains;
  for (const Hit& hit : samples) {
    Chain chain = {.hit = hit};
    // A graph's chain can have millions of nodes, of which only the top is kept.
    std::array<NodeId, kLongestChainChecked> last = {};
    size_t length = 0;
    NodeId id = hit.node;
    for (; id != keeper && id != kRootNode; id = heap.nodes[id].parent) {
      last[length++ % last.size()] = id;
      chain.through_graph = chain.through_graph || heap.nodes[id].link == Link::kGraph;
    }
    if (id != keeper) continue;
    for (size_t i = 1; i <= std::min(length, last.size()); ++i) {
      chain.nodes.push_back(last[(length - i) % last.size()]);
    }
    chains.push_back(std::move(chain));
  }
  return chains;
}

class Examiner {
 public:
  Examiner(ObjectReader& reader, const Roots& roots, const Heap& heap, const Candidate& candidate,
           std::span<const Hit> samples)
      : reader_(&reader),
        roots_(&roots),
        nodes_(heap.nodes),
        candidate_(&candidate),
        chains_(ChainsOf(heap, candidate.node, samples)) {}

  bool Holds() {
    CheckChains();
    const auto enough = [&](size_t count) { return count * 2 > chains_.size(); };
    size_t held = 0;
    absl::flat_hash_map<Address, std::vector<size_t>> remains;
    for (size_t i = 0; i < chains_.size(); ++i) {
      const Chain& chain = chains_[i];
      if (chain.nodes.empty() ? candidate_->address == nodes_[candidate_->node].address
                              : chain.intact_from == 0 && StartsAtKeeper(chain)) {
        ++held;
        continue;
      }
      // That it leads to a class or a module too shows nothing.
      const auto shared = std::ranges::find_if(
          chain.nodes, [&](NodeId id) { return IsEveryones(nodes_[id].address, nodes_[id].role); });
      for (size_t j = chain.intact_from; j < chain.nodes.size() && shared == chain.nodes.end();
           ++j) {
        remains[Address{nodes_[chain.nodes[j]].address}].push_back(i);
      }
    }
    if (enough(held) || garbage()) return enough(held);
    absl::flat_hash_set<size_t> found;
    Search(candidate_->address, [&](Address, const Edge& edge) {
      if (const auto remain = remains.find(edge.target); remain != remains.end()) {
        found.insert(remain->second.begin(), remain->second.end());
      }
      return enough(held + found.size());
    });
    return enough(held + found.size());
  }

  std::optional<Keeper> Describe() {
    const Trail& trail = candidate_->trail;
    Keeper keeper = {.path = trail.path,
                     .type = candidate_->type->lineage[0],
                     .element_type = ElementType(),
                     .length = candidate_->length,
                     .bound = candidate_->bound,
                     .how = HowKept(),
                     .owner = trail.owner,
                     .types_on_path = Names(trail.types),
                     .types_kept = Names(TypesKept()),
                     .users = trail.users,
                     .frame = trail.frame,
                     .has_grad_fn = Most([&](const Chain& chain) { return HasGradFn(chain); }),
                     .identity = trail.identity};
    if (!garbage()) return keeper;
    const Type& type = *candidate_->type;
    keeper.path = type.name;
    keeper.owner = type.lineage[0];
    keeper.element_type.clear();
    keeper.types_on_path = type.lineage;
    keeper.users = roots_->IsUsers(type.module);
    keeper.identity = Fingerprint(1, keeper.owner);
    keeper.length = std::ranges::count(nodes_, candidate_->node, &Node::parent);
    for (const Chain& chain : chains_) {
      if (keeper.cycle.empty() && !chain.nodes.empty())
        keeper.cycle = CycleAt(nodes_[chain.nodes[0]].address);
    }
    return keeper.cycle.empty() ? std::nullopt : std::optional(keeper);
  }

 private:
  bool garbage() const { return nodes_[candidate_->node].role == Role::kCycles; }

  bool IsEveryones(Address address, Role role) const {
    const Type* type = role == Role::kObject ? reader_->types().Of(address) : nullptr;
    return (type != nullptr && (type->shape == Shape::kType || type->shape == Shape::kModule)) ||
           roots_->WithGlobals(address) != nullptr;
  }

  bool StartsAtKeeper(const Chain& chain) const {
    const Address first = nodes_[chain.nodes[0]].address;
    return garbage() ? reader_->types().Of(first) == candidate_->type
                     : edges_.contains(std::pair(candidate_->address, first));
  }

  // Reads each object on the chains once, since the first may be a list of millions.
  void CheckChains() {
    std::map<std::pair<Address, Role>, absl::flat_hash_set<Address>> wanted;
    for (const Chain& chain : chains_) {
      std::pair<Address, Role> from = {candidate_->address, Role::kObject};
      for (const NodeId id : chain.nodes) {
        wanted[from].insert(Address{nodes_[id].address});
        from = {Address{nodes_[id].address}, Role{nodes_[id].role}};
      }
    }
    for (const auto& entry : wanted) {
      reader_->ForEachEdge(entry.first.first, entry.first.second, [&](const Edge& edge) {
        if (entry.second.contains(edge.target)) edges_.emplace(entry.first.first, edge.target);
      });
    }
    for (Chain& chain : chains_) {
      for (size_t i = 1; i < chain.nodes.size(); ++i) {
        const std::pair<Address, Address> edge = {Address{nodes_[chain.nodes[i - 1]].address},
                                                  Address{nodes_[chain.nodes[i]].address}};
        if (!edges_.contains(edge)) chain.intact_from = i;
      }
    }
  }

  // Breadth first, until `found` returns true. It stays out of what everything leads to.
  void Search(Address start, absl::FunctionRef<bool(Address, const Edge&)> found) {
    std::vector<std::pair<Address, Role>> queue = {{start, Role::kObject}};
    absl::flat_hash_set<Address> seen = {start};
    bool done = false;
    for (size_t next = 0; next < queue.size() && !done && !reader_->deadline().Passed(); ++next) {
      const Address from = queue[next].first;
      const Role role = queue[next].second;
      if (next > 0 && IsEveryones(from, role)) continue;
      reader_->ForEachEdge(from, role, [&](const Edge& edge) {
        done = done || found(from, edge);
        if (queue.size() < kMostObjectsSearched && LooksLikePointer(edge.target) &&
            seen.insert(edge.target).second) {
          queue.emplace_back(edge.target, edge.role);
        }
      });
    }
  }

  std::vector<std::string> CycleAt(Address entry) {
    absl::flat_hash_map<Address, std::pair<Address, Edge>> ways;  // To each, and from where.
    Search(entry, [&](Address from, const Edge& edge) {
      if (ways.size() < 2 * kMostObjectsSearched) ways.try_emplace(edge.target, from, edge);
      return ways.contains(entry);
    });
    std::vector<std::string> cycle;
    const Speller speller(*reader_, *roots_);
    for (Address at = entry; ways.contains(at) && cycle.size() < kLongestCycleShown;) {
      auto [from, edge] = ways[at];
      // An attribute is its instance's, and not its dict's.
      if (from != entry && ways[from].second.role == Role::kNamespace) from = ways[from].first;
      const Type* type = reader_->types().Of(from);
      if (type == nullptr) return {};
      cycle.insert(cycle.begin(), speller.EdgeName(*type, edge));
      if ((at = from) == entry) break;
    }
    return cycle;
  }

  bool Most(absl::FunctionRef<bool(const Chain&)> test) const {
    return static_cast<size_t>(std::ranges::count_if(chains_, test)) * 2 > chains_.size();
  }

  const Type* TypeOf(NodeId id) const {
    return nodes_[id].role == Role::kObject ? reader_->types().Of(nodes_[id].address) : nullptr;
  }

  bool IsThroughView(const Chain& chain) const {
    std::optional<uint64_t> visible = reader_->VisibleBytes(candidate_->address, Role::kObject);
    for (const NodeId id : chain.nodes) {
      if (nodes_[id].link == Link::kElement) visible.reset();  // Of an array of objects.
      if (!visible) visible = reader_->VisibleBytes(nodes_[id].address, nodes_[id].role);
    }
    return visible && *visible * 2 <= chain.hit.buffer_size && chain.hit.buffer_size != 0;
  }

  bool IsThroughTraceback(const Chain& chain) const {
    return candidate_->type->shape == Shape::kTraceback ||
           std::ranges::any_of(chain.nodes, [&](NodeId id) {
             const Type* type = TypeOf(id);
             return type != nullptr && type->shape == Shape::kTraceback;
           });
  }

  How HowKept() const {
    if (garbage()) return How::kGarbage;
    if (Most([&](const Chain& chain) { return IsThroughTraceback(chain); })) return How::kTraceback;
    if (Most([](const Chain& chain) { return chain.through_graph; })) return How::kGraph;
    return Most([&](const Chain& chain) { return IsThroughView(chain); }) ? How::kView
                                                                          : How::kDirect;
  }

  bool HasGradFn(const Chain& chain) const {
    const auto tensor = std::ranges::find_if(
        chain.nodes, [&](NodeId id) { return nodes_[id].role == Role::kTensor; });
    return chain.through_graph ||
           (tensor != chain.nodes.end() && reader_->torch().HasGradFn(nodes_[*tensor].address));
  }

  std::string ElementType() const {
    absl::flat_hash_map<const Type*, size_t> counts;
    size_t all = 0;
    for (const Chain& chain : chains_) {
      const auto element = std::ranges::find_if(chain.nodes, [&](NodeId id) {
        return nodes_[id].link == Link::kElement || nodes_[id].link == Link::kValue;
      });
      if (!candidate_->length || element == chain.nodes.end()) continue;
      ++all;
      ++counts[TypeOf(*element)];
    }
    for (const auto& [type, count] : counts) {
      if (type != nullptr && type->shape != Shape::kCacheLink && count * 3 > all * 2)
        return type->lineage[0];
    }
    return {};
  }

  std::vector<const Type*> TypesKept() const {
    std::vector<const Type*> types;
    for (const Chain& chain : chains_) {
      for (const NodeId id : chain.nodes) {
        const Type* type = TypeOf(id);
        if (type != nullptr && types.size() < kMostTypesKept &&
            std::ranges::count(types, type) == 0) {
          types.push_back(type);
        }
      }
    }
    return types;
  }

  // The types' own names, and then their bases'.
  static std::vector<std::string> Names(const std::vector<const Type*>& types) {
    std::vector<std::string> names;
    names.reserve(types.size());
    for (const Type* type : types) names.push_back(type->lineage[0]);
    for (const Type* type : types) {
      for (const std::string& base : type->lineage) {
        if (base != "object" && std::ranges::count(names, base) == 0) names.push_back(base);
      }
    }
    return names;
  }

  ObjectReader* reader_;
  const Roots* roots_;
  std::span<const Node> nodes_;
  const Candidate* candidate_;
  std::vector<Chain> chains_;
  absl::flat_hash_set<std::pair<Address, Address>>
      edges_;  // Those of the chains that are still there.
};

}  // namespace

std::optional<Keeper> Confirm(ObjectReader& reader, const Roots& roots, const Heap& heap,
                              const Candidate& candidate, std::span<const Hit> samples) {
  if (candidate.type == nullptr) return {};
  Examiner examiner(reader, roots, heap, candidate, samples);
  return examiner.Holds() ? examiner.Describe() : std::nullopt;
}

}  // namespace gputrace::inspect
