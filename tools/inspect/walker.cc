#include "tools/inspect/walker.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "spdlog/fmt/fmt.h"
#include "tools/inspect/frames.h"

namespace gputrace::inspect {
namespace {

constexpr uint64_t kLargestSmallPiece = 512;  // Python's allocator gives larger ones to malloc.
constexpr uint64_t kLargestBlock = uint64_t{1} << 44;
// A search adds a weight and a keeper's number to each node.
constexpr uint64_t kBytesPerNode = sizeof(Node) + sizeof(uint64_t) + sizeof(uint16_t);
// The rest of the room is kept from huge collections, so that one does not hide all else.
constexpr double kShareForHuge = 0.95;
constexpr uint64_t kShortestHuge = 4096;
// A longer level is read in the order of its addresses, or each object might cost a system call.
constexpr size_t kShortestSortedLevel = 4096;
constexpr size_t kNodesPerCheck = 256;
constexpr int kMostRereadings = 3;
constexpr int kGraphsShareOfTime = 4;
constexpr size_t kMostOpaquePointers = 6;  // Of one object.

}  // namespace

Heap Walk(ObjectReader& reader, const Roots& roots, const LookLimits& limits) {
  return Walker(reader, roots, limits).Run();
}

Walker::Walker(ObjectReader& reader, const Roots& roots, const LookLimits& limits)
    : reader_(&reader),
      roots_(&roots),
      limits_(limits),
      most_nodes_(std::min<uint64_t>(limits.objects, UINT32_MAX - 1)) {
  // Only the pages that are used take memory, where growing would need twice as much for a time.
  heap_.nodes.reserve(std::min(most_nodes_, limits.memory / kBytesPerNode) + 1);
}

Heap Walker::Run() && {
  heap_.nodes.push_back(Node{.role = Role::kRoot});
  expanded_ = 1;
  progress_words_ = ProgressWords(reader_->python());
  heap_.standstill = ReadProgress();
  FollowRoots();
  follows_indirect_ = true;
  heap_.first_indirect = heap_.nodes.size();
  for (const Node& node : std::exchange(postponed_, {})) Admit(node);
  ExpandAll();
  heap_.first_unreached = heap_.nodes.size();
  if (!out_of_objects_ && !out_of_memory_ && !OutOfTime()) FollowUnreached();
  Finish();
  return std::move(heap_);
}

void Walker::FollowRoots() {
  // The user's globals and main thread; the user's other threads; libraries.
  std::array<std::vector<Node>, 3> stages;
  for (const Module& module : roots_->modules()) {
    stages[module.users ? 0 : 2].push_back(
        Node{.address = module.globals, .link = Link::kModule, .role = Role::kNamespace});
  }
  for (const RunningFrame& frame : roots_->frames()) {
    stages[!frame.users            ? 2
           : frame.in_first_thread ? 0
                                   : 1]
        .push_back(Node{.address = frame.frame, .link = Link::kRunning, .role = Role::kFrame});
  }
  // No path should reach one of these through another.
  for (auto& stage : stages) {
    std::erase_if(stage, [&](const Node& node) { return !seen_.Insert(node.address); });
  }
  for (const auto& stage : stages) {
    in_users_part_ = &stage != &stages.back();
    heap_.first_library = heap_.nodes.size();
    if (!in_users_part_) {
      for (const Node& node : postponed_) {
        if (!IsIndirect(node.link)) seen_.Erase(node.address);
      }
    }
    for (const Node& node : stage) Append(node);
    in_users_part_ ? ExpandAll() : ExpandLibraries();
  }
}

// Large libraries can take all the time, and the user's graphs, views and tracebacks come after
// them.
void Walker::ExpandLibraries() {
  const auto is_users = [&](const Node& node) {
    return IsIndirect(node.link) && node.link != Link::kKey && node.parent < heap_.first_library;
  };
  Deadline& deadline = reader_->deadline();
  if (deadline.has_passed() || std::ranges::none_of(postponed_, is_users)) return ExpandAll();
  const auto end = deadline.end();
  deadline.Set(end - limits_.time / kGraphsShareOfTime);
  ExpandAll();
  libraries_cut_ = deadline.has_passed();
  deadline.Set(end);
  if (!libraries_cut_) return;
  expanded_ = heap_.nodes.size();
  borrowed_.clear();
  changed_.clear();
  std::erase_if(postponed_, std::not_fn(is_users));
}

Node Walker::Child(NodeId parent, const Edge& edge) const {
  const Node& above = heap_.nodes[parent];
  return Node{.address = edge.target,
              .link = edge.link,
              .role = edge.role,
              .in_crowd = above.crowd || above.in_crowd,
              .parent = parent,
              .name_tag = NameTag(edge)};
}

uint64_t Walker::BytesUsed() const {
  // A vector that grows has its old items and their copies at once.
  const auto of = [](const auto& items) { return 2 * items.size() * sizeof items[0]; };
  return reader_->memory().bytes() + heap_.nodes.size() * kBytesPerNode + of(heap_.extents) +
         of(heap_.handles) + of(heap_.opaque) + of(heap_.extensions) + of(postponed_) +
         seen_.bytes() + reader_->types().bytes() + other_bytes_;
}

bool Walker::HasRoom(bool for_huge) {
  if (admissions_++ % 64 == 0) {
    memory_used_ = static_cast<double>(BytesUsed()) / static_cast<double>(limits_.memory);
  }
  const double share = for_huge ? kShareForHuge : 1;
  const bool objects =
      static_cast<double>(heap_.nodes.size()) < share * static_cast<double>(most_nodes_);
  const bool memory = memory_used_ < share;
  out_of_objects_ = out_of_objects_ || !objects;
  out_of_memory_ = out_of_memory_ || !memory;
  return objects && memory;
}

void Walker::Append(const Node& node) {
  if (HasRoom(false)) heap_.nodes.push_back(node);
}

void Walker::Admit(const Node& node) {
  if (!HasRoom(huge_)) return;
  if (seen_.Insert(node.address)) {
    heap_.nodes.push_back(node);
    if (in_users_part_ && !node.in_crowd) loop_variables_.Watch(node);
  } else if (node.in_crowd) {
    loop_variables_.Offer(node);
  }
}

void Walker::OnLength(uint64_t length) {
  heap_.nodes[current_].crowd = length >= kSmallestCrowd;
  huge_ = length >= kShortestHuge;
}

void Walker::OnEdge(const Edge& edge) {
  if (!LooksLikePointer(edge.target)) return;
  if (edge.link == Link::kTemporary) {
    temporaries_[edge.target] = current_;
  } else if (borrows_ && !IsIndirect(edge.link)) {
    borrowed_.push_back(Child(current_, edge));
  } else if (follows_indirect_ || !IsIndirect(edge.link) ||
             (edge.link == Link::kKey && reader_->python().IsStr(edge.target))) {
    Admit(Child(current_, edge));
  } else if (HasRoom(huge_) && !seen_.Contains(edge.target) &&
             (postponed_.empty() || postponed_.back().address != edge.target)) {
    postponed_.push_back(Child(current_, edge));
  }
}

void Walker::OnPiece(Address start, uint64_t size) {
  if (size > kLargestSmallPiece) return OnBlock(start, size, Block::kObject);
  small_bytes_ += (size + 15) / 16 * 16;
}

void Walker::OnBlock(Address start, uint64_t size, Block block) {
  if (edges_only_ || start == 0 || start >> kAddressBits != 0 || size == 0 || size > kLargestBlock)
    return;
  // An object that is changing can have any size for a moment.
  Memory& memory = reader_->memory();
  char last = 0;
  if (size > 256 * kPage && block != Block::kGpu &&
      memory.RegionOf(start + size - 1).kind == Region::Kind::kUnknown &&
      memory.RegionOf(start).kind == Region::Kind::kAnonymous &&
      !memory.CopyFresh(start + size - 1, {&last, 1})) {
    return;
  }
  if (HasRoom(false)) heap_.extents.push_back({start, size, current_, block});
}

void Walker::OnHandle(Claim::Kind kind, uint64_t key, bool alias) {
  if (!edges_only_ && HasRoom(false)) heap_.handles.push_back({key, current_, kind, alias});
}

void Walker::OnType(const Type& type) {
  huge_ = false;
  borrows_ = type.borrows && !edges_only_;
  if (type.extension && !edges_only_ && heap_.nodes[current_].in_crowd && HasRoom(false)) {
    heap_.extensions.push_back({&type, current_});
  }
}

void Walker::OnOpaque(Address target) {
  const auto& known = heap_.opaque;
  if (edges_only_ || (known.size() >= kMostOpaquePointers &&
                      known[known.size() - kMostOpaquePointers].node == current_)) {
    return;
  }
  if (HasRoom(false)) heap_.opaque.push_back({target, current_});
}

void Walker::ExpandAll() {
  std::vector<Node>& nodes = heap_.nodes;
  for (int rereading = 0;; ++rereading) {
    while (expanded_ < nodes.size()) {
      const NodeId end = nodes.size();
      if (end - expanded_ >= kShortestSortedLevel) {
        std::sort(nodes.begin() + expanded_, nodes.end(),
                  [](const Node& a, const Node& b) { return a.address < b.address; });
      }
      for (; expanded_ < end; ++expanded_) {
        if (reader_->deadline().Passed()) return;
        // More threads take longer to check.
        if (expanded_ % (kNodesPerCheck * (1 + progress_words_.size() / 8)) == 0) CheckStandstill();
        Expand(expanded_);
      }
      if (expanded_ < nodes.size()) continue;
      for (const Node& node : std::exchange(borrowed_, {})) Admit(node);
    }
    const auto changed = std::exchange(changed_, {});
    if (changed.empty() || rereading == kMostRereadings) return;
    // What has replaced a freed object may keep all that it kept.
    reader_->Forget();
    edges_only_ = true;
    borrows_ = false;
    for (const NodeId id : changed)
      reader_->Visit(nodes[current_ = id].address, nodes[id].role, *this);
    edges_only_ = false;
  }
}

void Walker::Expand(NodeId id) {
  const Node node = heap_.nodes[current_ = id];
  if (node.role == Role::kCycles) return;
  if (in_users_part_ && IsLibrarysDefinition(node)) return postponed_.push_back(node);
  small_bytes_ = 0;
  borrows_ = false;
  if (!reader_->Visit(node.address, node.role, *this)) {
    // It may be newer than our copy of its page.
    reader_->memory().Forget(node.address, kWord);
    if (!reader_->Visit(node.address, node.role, *this)) return NoteDangling(id);
  }
  huge_ = false;
  heap_.nodes[id].size = std::min<uint64_t>(small_bytes_, UINT16_MAX);
}

// Each of a library's objects may lead to its classes, and so to all its registries. Those are the
// user's only if the user has imported them.
bool Walker::IsLibrarysDefinition(const Node& node) const {
  const Type* type = node.role == Role::kObject ? reader_->types().Of(node.address) : nullptr;
  if (type == nullptr || (type->shape != Shape::kType && type->shape != Shape::kFunction) ||
      heap_.nodes[node.parent].link == Link::kModule) {
    return false;
  }
  if (type->shape == Shape::kType) {
    const Type* defined = reader_->types().At(node.address);
    return defined != nullptr && !roots_->IsUsers(defined->module);
  }
  const Interpreter& python = reader_->python();
  const Module* module =
      roots_->WithGlobals(python.Field(node.address, python.heap().function.globals));
  return module != nullptr && !module->users;
}

void Walker::NoteDangling(NodeId id) {
  seen_.Erase(heap_.nodes[id].address);
  // Up to the variable, since what lies between has often gone too.
  for (int step = 0; step < 4; ++step) {
    const Node& node = heap_.nodes[id];
    if (node.parent == kRootNode || heap_.nodes[node.parent].role == Role::kCycles) return;
    changed_.insert(id = node.parent);
    if (node.link != Link::kBuffer && node.link != Link::kGraph) return;
  }
}

std::vector<uint64_t> Walker::ReadProgress() const {
  std::vector<uint64_t> words(progress_words_.size());
  for (size_t i = 0; i < words.size(); ++i) {
    reader_->memory().CopyFresh(progress_words_[i], {reinterpret_cast<char*>(&words[i]), kWord});
  }
  return words;
}

void Walker::CheckStandstill() {
  if (heap_.standstill && heap_.standstill != ReadProgress()) heap_.standstill.reset();
}

void Walker::Finish() {
  CheckStandstill();
  heap_.bytes = BytesUsed();
  const auto gap = [&](std::string limit) {
    heap_.gaps.push_back(fmt::format("The look is partial: it stopped at its limit of {}.", limit));
  };
  if (OutOfTime()) {
    gap(fmt::format("{:g} s", std::chrono::duration<double>(limits_.time).count()));
  } else if (out_of_memory_) {
    gap(fmt::format("{} MiB of memory", limits_.memory >> 20));
  } else if (out_of_objects_) {
    gap(fmt::format("{} objects", limits_.objects));
  }
  if (reader_->torn()) {
    heap_.gaps.emplace_back(
        "The look is partial: a container changed faster than it could be read.");
  }
  if (reader_->python().has_subinterpreters()) {
    heap_.gaps.emplace_back("The look is partial: it does not enter subinterpreters.");
  }
  if (!reader_->torch().understood()) {
    heap_.gaps.emplace_back("Tensors have no keepers: the layout of this PyTorch is unknown.");
  }
  loop_variables_.Apply(*reader_, heap_.nodes);

  // torch.from_numpy() and its like share a buffer. It counts for the first that has all of it.
  std::ranges::sort(heap_.extents, [](const Extent& a, const Extent& b) {
    return std::tie(a.start, b.size, a.node) < std::tie(b.start, a.size, b.node);
  });
  Address end = 0;
  std::erase_if(heap_.extents, [&](const Extent& extent) {
    if (extent.start + extent.size / 2 < end) return true;
    end = extent.start + extent.size;
    return false;
  });
  const auto name = [](const Handle& handle) { return std::pair(handle.kind, handle.key); };
  std::ranges::stable_sort(heap_.handles, {}, name);
  heap_.handles.erase(std::ranges::unique(heap_.handles, {}, name).begin(), heap_.handles.end());
}

}  // namespace gputrace::inspect
