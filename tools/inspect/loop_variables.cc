#include "tools/inspect/loop_variables.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kMostWatched = 50'000;
// What more of a crowd refer to is not one's own, but shared by all: a model, a configuration.
constexpr uint32_t kMostOffers = 2;
constexpr int kDeepestInElement = 8;
constexpr int kLongestClimb = 256;
constexpr size_t kPeersSampled = 16;

struct Crowd {
  uint64_t own = 0;  // Elements that are below it already.
  absl::flat_hash_set<Address> wanted;
  std::vector<Address> peers;
};

// Calls `visit` with each crowd above the node, and its element that leads there.
void ForEachCrowd(const std::vector<Node>& nodes, Node node, auto visit) {
  for (int step = 0; step < kDeepestInElement && node.in_crowd; ++step, node = nodes[node.parent]) {
    if (nodes[node.parent].crowd) visit(node.parent, node);
  }
}

bool IsOneOfMany(ObjectReader& reader, const Crowd& crowd, Address element) {
  const Type* type = reader.types().Of(element);
  const size_t alike = std::ranges::count_if(
      crowd.peers, [&](Address peer) { return reader.types().Of(peer) == type; });
  return type != nullptr && crowd.wanted.size() * 3 <= crowd.own &&
         alike * 4 >= crowd.peers.size() * 3;
}

// True too if that is too far to tell.
bool MayBeBelow(const std::vector<Node>& nodes, NodeId node, NodeId ancestor) {
  for (int step = 0; step < kLongestClimb && node != ancestor; ++step) {
    if ((node = nodes[node].parent) == kRootNode) return false;
  }
  return true;
}

}  // namespace

void LoopVariables::Watch(const Node& node) {
  if (watched_.size() < kMostWatched && node.role != Role::kNamespace) {
    watched_.try_emplace(Address{node.address});
  }
}

void LoopVariables::Apply(ObjectReader& reader, std::vector<Node>& nodes) const {
  absl::flat_hash_map<Address, Node> offers;
  absl::flat_hash_map<NodeId, Crowd> crowds;
  for (const auto& [address, watched] : watched_) {
    if (watched.offers == 0 || watched.offers > kMostOffers) continue;
    offers[address] = watched.offer;
    ForEachCrowd(nodes, watched.offer, [&](NodeId crowd, const Node& element) {
      crowds[crowd].wanted.insert(Address{element.address});
    });
  }
  if (offers.empty()) return;

  std::vector<NodeId> movable;
  for (NodeId id = 1; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    if (!node.in_crowd) {
      if (offers.contains(Address{node.address})) movable.push_back(id);
    } else if (node.link == Link::kElement || node.link == Link::kValue) {
      const auto crowd = crowds.find(node.parent);
      if (crowd != crowds.end() && crowd->second.own++ < kPeersSampled) {
        crowd->second.peers.push_back(node.address);
      }
    }
  }
  for (const NodeId id : movable) {
    Node offer = offers[Address{nodes[id].address}];
    bool belongs = false;
    ForEachCrowd(nodes, offer, [&](NodeId crowd, const Node& element) {
      belongs = belongs || IsOneOfMany(reader, crowds[crowd], element.address);
    });
    if (!belongs || offer.role != nodes[id].role || MayBeBelow(nodes, offer.parent, id)) continue;
    offer.size = nodes[id].size;
    offer.crowd = nodes[id].crowd;
    nodes[id] = offer;
  }
}

}  // namespace gputrace::inspect
