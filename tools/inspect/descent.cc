#include "tools/inspect/descent.h"

#include <algorithm>

#include "tools/inspect/frames.h"

namespace gputrace::inspect {
namespace {

constexpr int kDeepestPath = 64;
constexpr size_t kMostCandidates = 4096;
// A type that comes back this often on the way down is a linked chain. Collections nest more.
constexpr int kInstancesInChain = 4;
constexpr int kCollectionsInChain = 12;
constexpr int kStepsSearchedForChain = 64;

// The collections hidden in these are the interpreter's own.
bool IsDefinition(const Type& type) {
  return type.shape == Shape::kType || type.shape == Shape::kModule ||
         type.shape == Shape::kFunction;
}

class Descender {
 public:
  Descender(ObjectReader& reader, const Roots& roots, const Heap& heap,
            std::span<const uint64_t> weights, uint64_t least)
      : reader_(&reader),
        roots_(&roots),
        speller_(reader, roots),
        nodes_(heap.nodes),
        weights_(weights) {
    // A chain can have millions of heavy nodes, of which only the first matter.
    absl::flat_hash_map<NodeId, int> depths = {{kRootNode, 0}};
    for (NodeId id = 1; id < nodes_.size(); ++id) {
      if (weights[id] < least) continue;
      const NodeId parent = nodes_[id].parent;
      const auto above = depths.find(parent);
      if (above == depths.end() && parent < id) continue;
      const int depth = above == depths.end() ? 1 : above->second + 1;
      if (depth < kDeepestPath + kStepsSearchedForChain) depths[id] = depth;
      heavy_[parent].push_back(id);
    }
    for (auto& [parent, children] : heavy_) {
      std::ranges::stable_sort(children, std::greater(), [&](NodeId id) { return weights[id]; });
    }
    result_.candidates.resize(kNativeCode + 1);
  }

  Descent Run() && {
    result_.owners[kRootNode] = kNobody;
    for (const NodeId id : HeavyBelow(kRootNode)) FromRoot(id);
    return std::move(result_);
  }

 private:
  std::span<const NodeId> HeavyBelow(NodeId id) const {
    const auto found = heavy_.find(id);
    return found == heavy_.end() ? std::span<const NodeId>() : found->second;
  }

  const Type* TypeOf(NodeId id) const {
    return nodes_[id].role == Role::kObject ? reader_->types().Of(nodes_[id].address) : nullptr;
  }

  CandidateId Add(Candidate candidate) {
    if (result_.candidates.size() >= kMostCandidates) return kNobody;
    result_.candidates.push_back(std::move(candidate));
    return result_.candidates.size() - 1;
  }

  CandidateId Add(NodeId id, Address address, const Trail& trail) {
    return Add(
        {.node = id, .address = address, .trail = trail, .type = reader_->types().Of(address)});
  }

  void FromRoot(NodeId id) {
    const Node& node = nodes_[id];
    result_.owners[id] = kNobody;
    if (node.role == Role::kCycles) {
      result_.owners[id] =
          Add({.node = id, .type = reader_->types().At(node.address), .collection = id});
    } else if (node.link == Link::kUnnamed) {
      FromUnnamed(id, 0);
    } else if (node.link == Link::kModule) {
      const Module* module = roots_->WithGlobals(node.address);
      if (module != nullptr) Visit(id, speller_.AtModule(*module), kNobody, 0);
    } else if (IsRunning(node.address)) {
      Visit(id, speller_.AtFrame(node.address), kNobody, 0);
    } else {
      for (const NodeId local : HeavyBelow(id)) FromInstance(local);
    }
  }

  // The call through which the walk came to it has returned. Its attributes need no way there.
  void FromInstance(NodeId id) {
    const Type* type = TypeOf(id);
    if (type != nullptr && type->shape == Shape::kPlain && roots_->IsUsers(type->module))
      Visit(id, speller_.AtUnnamed(nodes_[id].address, 0), kNobody, 0);
  }

  bool IsRunning(Address frame) {
    if (!threads_) threads_ = ReadThreads(reader_->python());
    return std::ranges::any_of(*threads_, [&](const PythonThread& thread) {
      return std::ranges::count(thread.frames, frame) != 0;
    });
  }

  void FromUnnamed(NodeId id, Address frame) {
    const Address address = nodes_[id].address;
    const Trail trail = speller_.AtUnnamed(address, frame);
    const Type* type = TypeOf(id);
    if (type == nullptr) return;
    Visit(id, trail,
          Add({.node = id,
               .address = address,
               .trail = trail,
               .type = type,
               .unnamed = true,
               .frame = frame}),
          0);
  }

  bool IsChain(NodeId id, const Type& type) const {
    int left = type.collection() ? kCollectionsInChain : kInstancesInChain;
    for (int step = 0; step < kStepsSearchedForChain && left > 0; ++step) {
      if (HeavyBelow(id).empty()) break;
      id = HeavyBelow(id)[0];
      if (TypeOf(id) == &type) --left;
    }
    // Layers nest, each in another of its kind.
    return left == 0 && !type.Is("torch.nn.modules.module.Module") &&
           type.shape != Shape::kFunction && type.shape != Shape::kCell;
  }

  // That of a library's queue or cache, which has the collection as an attribute.
  std::optional<uint64_t> BoundOfHolder(Address holder) const {
    const Type* type = reader_->types().Of(holder);
    if (type == nullptr || (roots_->IsUsers(type->module) && !type->Is("queue.Queue"))) return {};
    for (const std::string_view name : {"maxsize", "_maxsize", "_Cache__maxsize"}) {
      const auto bound = reader_->python().Number(reader_->Attribute(holder, name));
      if (bound.value_or(0) != 0) return bound;
    }
    return {};
  }

  void Measure(Candidate& candidate, NodeId id, Address address, const Type& type,
               Address holder) const {
    const Interpreter& python = reader_->python();
    const bool cache = type.shape == Shape::kCache;
    candidate.collection = id;
    candidate.length =
        reader_->LengthOf(cache ? python.Field(address, python_body::kCacheDict) : address);
    candidate.bound = BoundOfHolder(holder);
    if (cache || type.shape == Shape::kDeque) {
      const auto bound = python.Field<int64_t>(
          address, cache ? python_body::kCacheBound : python_body::kDequeBound);
      if (bound >= 0) candidate.bound = bound;
    }
  }

  // The owner of what stays in a collection that its author would not call a variable.
  CandidateId OwnerOfPile(NodeId id, const Type& type, const Trail& trail, CandidateId best) {
    const Address address = nodes_[id].address;
    const uint64_t length = reader_->LengthOf(address).value_or(0);
    const bool cache = type.shape == Shape::kCache;
    const bool plain = trail.users && trail.spelled && !trail.through_private;
    if (trail.has_members || (!cache && length < (plain ? 2 : kSmallestCrowd))) return best;
    Candidate pile = result_.candidates[best];
    if (pile.type != nullptr && pile.type->shape == Shape::kCache) return best;
    // A queue or a cache is all that its user sees of the collection in it.
    const bool wrapped =
        best != kNobody && (cache || (trail.holder == pile.address &&
                                      (trail.through_private || pile.type->Is("queue.Queue"))));
    if (trail.spelled && !wrapped) {
      pile = {.node = id, .address = address, .trail = trail, .type = &type};
    } else if (best == kNobody || pile.length || (!cache && IsDefinition(*pile.type))) {
      return best;
    } else if (cache) {
      pile.type = &type;
    }
    Measure(pile, id, address, type, trail.holder);
    if (cache) pile.address = address, pile.node = id;
    return Add(std::move(pile));
  }

  // `best` is the last step so far that an author would know.
  void Visit(NodeId id, const Trail& trail, CandidateId best, int depth) {
    const Node& node = nodes_[id];
    const Type* type = TypeOf(id);
    if (node.role == Role::kObject && type == nullptr) {
      result_.owners[id] = best;
      return;
    }
    const bool pile = type != nullptr && trail.within == Link::kName &&
                      (type->collection() || type->shape == Shape::kCache);
    if (type != nullptr && trail.spelled && trail.known && type->shape != Shape::kCell &&
        type->shape != Shape::kFrame) {
      best = Add(id, node.address, trail);
    }
    const bool own = best != kNobody && result_.candidates[best].node == id;
    if (pile && own) Measure(result_.candidates[best], id, node.address, *type, trail.holder);
    const CandidateId here = pile && !own ? OwnerOfPile(id, *type, trail, best) : best;
    result_.owners[id] = here;
    if (depth == kDeepestPath || reader_->deadline().Passed()) return;
    if (type != nullptr && trail.within == Link::kName && IsChain(id, *type)) {
      // Its first link's length would say nothing of it.
      if (own) result_.candidates[best].length.reset();
      return;
    }
    const bool crowd = node.crowd || (type != nullptr && type->shape == Shape::kCache);
    GoDown(id, trail, crowd ? here : best, depth);
  }

  bool HasMost(NodeId child) const {
    return weights_[child] > weights_[nodes_[child].parent] / 3 * 2;
  }

  bool IsWorthEntering(NodeId child, const Trail& trail) const {
    const Node& node = nodes_[child];
    if (node.link == Link::kBuffer || node.link == Link::kGraph) return false;
    const bool element =
        node.link == Link::kElement || node.link == Link::kValue || node.link == Link::kKey;
    if (element && trail.within == Link::kName && !trail.has_members && !HasMost(child))
      return false;
    const Type* type = TypeOf(child);
    if (type == nullptr) return !element;
    return type->shape != Shape::kTraceback &&
           (type->shape != Shape::kFrame || node.link == Link::kContents);
  }

  void GoDown(NodeId id, const Trail& trail, CandidateId best, int depth) {
    struct Way {
      NodeId child;
      std::optional<Edge> same;
      std::optional<Edge> rebound;  // The same name, with another object.
    };
    std::vector<Way> ways;
    for (const NodeId child : HeavyBelow(id)) {
      if (IsWorthEntering(child, trail)) ways.push_back({child});
    }
    if (ways.empty()) return;
    reader_->ForEachEdge(nodes_[id].address, nodes_[id].role, [&](const Edge& edge) {
      for (Way& way : ways) {
        const Node& child = nodes_[way.child];
        if (edge.link != child.link) continue;
        const bool same_name = edge.link == Link::kContents ||
                               (edge.link == Link::kName && NameTag(edge) == child.name_tag);
        if (edge.target == child.address && (same_name || !way.same)) way.same = edge;
        if (same_name) way.rebound = edge;
      }
    });
    for (const Way& way : ways) {
      result_.owners[way.child] = kNobody;
      if (way.same && way.same->link == Link::kTemporary) {
        FromUnnamed(way.child, nodes_[id].address);
      } else if (way.same && trail.has_members && !HasMost(way.child)) {
        Visit(way.child, speller_.StepAmongLayers(trail, *way.same), best, depth + 1);
      } else if (way.same) {
        Visit(way.child, speller_.Step(trail, *way.same), best, depth + 1);
      } else if (way.rebound) {
        const CandidateId now =
            Rebound(way.child, *way.rebound, speller_.Step(trail, *way.rebound), best);
        result_.owners[way.child] = now;
        // A library's old object may lead to its class, whose attributes are no variable's.
        const Type* old = TypeOf(way.child);
        if (old != nullptr && old->shape == Shape::kPlain && !roots_->IsUsers(old->module))
          GoDown(way.child, speller_.AtUnnamed(nodes_[way.child].address, 0), now, depth + 1);
      } else if (nodes_[id].role == Role::kFrame) {
        FromInstance(way.child);
      }
    }
  }

  // As after `total = total + loss`. The search then checks that the new object leads to the old.
  CandidateId Rebound(NodeId id, const Edge& edge, const Trail& trail, CandidateId best) {
    const Type* type = reader_->types().Of(edge.target);
    if (type == nullptr || !trail.spelled || !trail.known) return best;
    const CandidateId added = Add(id, edge.target, trail);
    if (added != kNobody && type->collection()) {
      Measure(result_.candidates[added], id, edge.target, *type, trail.holder);
    }
    return added;
  }

  ObjectReader* reader_;
  const Roots* roots_;
  Speller speller_;
  std::span<const Node> nodes_;
  std::span<const uint64_t> weights_;
  absl::flat_hash_map<NodeId, std::vector<NodeId>> heavy_;  // By parent, the heaviest first.
  std::optional<std::vector<PythonThread>> threads_;
  Descent result_;
};

}  // namespace

Descent Descend(ObjectReader& reader, const Roots& roots, const Heap& heap,
                std::span<const uint64_t> weights, uint64_t least) {
  return Descender(reader, roots, heap, weights, least).Run();
}

}  // namespace gputrace::inspect
