// The containers that no variable leads to, from the collector's lists. As in the collector itself,
// one whose references all come from the others is garbage, unless one that is held leads to it.
#include <algorithm>

#include "tools/inspect/walker.h"

namespace gputrace::inspect {
namespace {

constexpr int kMostRetreats = 256;
constexpr int kHeadAttempts = 16;
constexpr uint32_t kNoReferrer = UINT32_MAX;

Address NextLink(Memory& memory, Address links) { return memory.Read(links) & ~kCollectorFlags; }

Address PreviousLink(Memory& memory, Address links) {
  return memory.Read(links + kWord) & ~kCollectorFlags;
}

// The youngest first. Patch releases have rearranged the collector, so they are known by shape: a
// head's neighbours lead back to it. The youngest list's last member may change at any moment.
// Debian's 3.13 aligns them to only four bytes.
std::vector<Address> ListHeads(const Interpreter& python) {
  Memory& memory = python.memory();
  std::vector<Address> heads;
  for (int attempt = 0; attempt < kHeadAttempts && heads.size() < kCollectorLists; ++attempt) {
    if (attempt > 0) memory.Forget();
    for (uint64_t offset = 0; offset < kCollectorListsWithin; offset += sizeof(uint32_t)) {
      const Address head = python.collector() + offset;
      const Address next = NextLink(memory, head);
      if ((next == head || LooksLikePointer(next)) && PreviousLink(memory, next) == head &&
          std::ranges::count(heads, head) == 0) {
        heads.push_back(head);
      }
    }
  }
  std::ranges::sort(heads);
  return heads;
}

// Which member of a cycle tells a person most about it.
int Interest(const Type* type, const Roots& roots) {
  if (type == nullptr || type->collection() || type->shape == Shape::kCell) return 0;
  if (roots.IsUsers(type->module)) return 4;
  if ((type->flags & kTypeOnHeap) != 0 || type->Is("BaseException")) return 3;
  return type->shape == Shape::kPlain ? 1 : 2;
}

}  // namespace

struct Walker::Unreached {
  Address address = 0;
  uint32_t references = 0;  // From the others.
  uint32_t referrer = kNoReferrer;
};

// The list changes meanwhile. Where a link does not lead back, the walk retreats and reads again.
bool Walker::FollowList(Address head, const std::vector<Address>& heads,
                        std::vector<Address>& objects) {
  Memory& memory = reader_->memory();
  std::array<Address, 64> trail = {head};
  uint64_t length = 0;
  uint64_t furthest = 0;
  for (int retreats = 0; retreats < kMostRetreats;) {
    if (reader_->deadline().Passed() || length > most_nodes_ || !HasRoom(false)) return false;
    const Address at = trail[length % trail.size()];
    const Address next = NextLink(memory, at);
    if (next == head) return true;
    if (!LooksLikePointer(next) || PreviousLink(memory, next) != at ||
        std::ranges::count(heads, next) != 0) {
      memory.Forget(at, kWord);
      memory.Forget(next, kCollectorLinksSize);
      if (++retreats % 2 == 0 && length > 0) --length;
      if (furthest - length >= trail.size()) return false;
      continue;
    }
    trail[++length % trail.size()] = next;
    if (length > furthest) retreats = 0;
    furthest = std::max(furthest, length);
    if (!seen_.Contains(next + kCollectorLinksSize)) {
      objects.push_back(next + kCollectorLinksSize);
      other_bytes_ += 2 * kWord + sizeof(Unreached);
    }
  }
  return false;
}

bool Walker::ListUnreached(std::vector<Address>& objects) {
  const std::vector<Address> heads = ListHeads(reader_->python());
  bool whole = heads.size() == kCollectorLists;
  for (const Address head : heads) {
    if (FollowList(head, heads, objects)) continue;
    reader_->Forget();
    // A busy job changes the end of the youngest all the time, where there is nothing old.
    whole = (FollowList(head, heads, objects) || head == heads[0]) && whole;
  }
  std::ranges::sort(objects);
  objects.erase(std::ranges::unique(objects).begin(), objects.end());
  return whole;
}

void Walker::AdmitHeld(Address object) {
  const auto frame = temporaries_.find(object);
  Admit(frame == temporaries_.end()
            ? Child(kRootNode, {.target = object, .link = Link::kUnnamed})
            : Child(frame->second, {.target = object, .link = Link::kTemporary}));
}

void Walker::FollowUnreached() {
  if (reader_->python().layout().free_threaded) {
    heap_.gaps.emplace_back(
        "The look is partial: a free-threaded Python has no list of what no variable leads to.");
    return;
  }
  std::vector<Address> addresses;
  if (!ListUnreached(addresses) && !reader_->deadline().has_passed()) {
    heap_.gaps.emplace_back("The look is partial: the garbage collector's lists kept changing.");
  }
  std::vector<Unreached> objects(addresses.size());
  for (uint32_t i = 0; i < objects.size() && !reader_->deadline().Passed(); ++i) {
    objects[i].address = addresses[i];
    reader_->ForEachEdge(addresses[i], Role::kObject, [&](const Edge& edge) {
      const auto found = std::ranges::lower_bound(addresses, edge.target);
      if (found == addresses.end() || *found != edge.target) return;
      Unreached& target = objects[found - addresses.begin()];
      if (target.references++ == 0) target.referrer = i;
    });
  }
  if (reader_->deadline().has_passed()) return;

  // The counts are read after the references, so that one made meanwhile speaks for "held".
  reader_->Forget();
  // Those that nothing refers to give the best paths. PyTorch keeps the Python object of what C++
  // uses, whoever else has it.
  std::array<std::vector<Address>, 3> held;
  for (Unreached& object : objects) {
    const Type* type = reader_->types().Of(object.address);
    if (type != nullptr && reader_->python().References(object.address) == object.references)
      continue;
    if (type != nullptr) {
      held[type->shape >= Shape::kTensor ? 2
           : object.references == 0      ? 0
                                         : 1]
          .push_back(object.address);
    }
    object.referrer = kNoReferrer;
  }
  for (const auto& stage : held) {
    if (&stage == &held.back()) AdmitCycles(objects);
    for (const Address object : stage) AdmitHeld(object);
    ExpandAll();
  }
}

// All that refers to garbage is garbage, so going from referrer to referrer ends in a cycle.
void Walker::AdmitCycles(const std::vector<Unreached>& objects) {
  std::vector<uint32_t> search_of(objects.size(), kNoReferrer);
  std::vector<Address> entries;
  for (uint32_t start = 0; start < objects.size(); ++start) {
    uint32_t at = start;
    while (at != kNoReferrer && search_of[at] == kNoReferrer &&
           !seen_.Contains(objects[at].address)) {
      search_of[at] = start;
      at = objects[at].referrer;
    }
    if (at == kNoReferrer || search_of[at] != start) continue;
    const auto interest = [&](uint32_t i) {
      return Interest(reader_->types().Of(objects[i].address), *roots_);
    };
    uint32_t best = at;
    for (uint32_t i = objects[at].referrer; i != at; i = objects[i].referrer) {
      if (interest(i) > interest(best)) best = i;
    }
    entries.push_back(objects[best].address);
  }

  absl::flat_hash_map<Address, NodeId> groups;
  for (const Address entry : entries) {
    const Address type = reader_->python().TypeOf(entry);
    if (!LooksLikePointer(type) || groups.contains(type) || !HasRoom(false)) continue;
    groups[type] = heap_.nodes.size();
    heap_.nodes.push_back(
        Node{.address = type, .link = Link::kUnnamed, .role = Role::kCycles, .crowd = true});
    ++expanded_;
  }
  for (const Address entry : entries) {
    const auto group = groups.find(reader_->python().TypeOf(entry));
    if (group != groups.end())
      Admit(Child(group->second, {.target = entry, .link = Link::kElement}));
  }
  ExpandAll();
}

}  // namespace gputrace::inspect
