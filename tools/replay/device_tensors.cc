// What the coming and going of tensors tells of a job's steps, and of what each tensor is for.
#include <algorithm>
#include <set>
#include <tuple>

#include "tools/replay/device_memory.h"

namespace gputrace {
namespace {

// From this size on, PyTorch makes a segment for one request, rounded up to the next size here.
constexpr uint64_t kOwnSegment = 10 << 20;
constexpr uint64_t kSegmentRounding = 2 << 20;
// A batch-size finder is refused again and again.
constexpr size_t kOutlinesKept = 6;

// Takes one that is equal, or unless `exact` one that the same request could have got.
bool TakeLike(std::multiset<uint64_t>& sizes, uint64_t size, bool exact) {
  const uint64_t slack =
      exact || size <= kLargeTensor ? 0 : std::min(kLargeTensor, size - kLargeTensor - 1);
  const auto found = sizes.lower_bound(size - slack);
  if (found == sizes.end() || (exact ? *found != size : !MayBeSameRequest(*found, size)))
    return false;
  sizes.erase(found);
  return true;
}

}  // namespace

DeviceMemory::Block* DeviceMemory::SegmentAt(uint64_t address) {
  const auto memory = blocks_.find(format::kGpuMemory);
  if (memory == blocks_.end()) return nullptr;
  const auto segment = memory->second.find(address);
  return segment != memory->second.end() && segment->second.in_cache ? &segment->second : nullptr;
}

// The cache asks the driver only when none of the stream's own blocks will do.
void DeviceMemory::NoteSegment(Block& segment) {
  if (segment.size < kOwnSegment || segment.traits.captured) return;
  segment.beside_vacant =
      std::ranges::any_of(blocks_[std::string(format::kGpuMemory)], [&](const auto& entry) {
        const Block& other = entry.second;
        return other.vacant && other.size == segment.size && !other.traits.captured &&
               other.traits.device == segment.traits.device;
      });
}

[[gnu::flatten]] void DeviceMemory::AcquireTensor(uint64_t thread, CallInfo& call, StackId stack,
                                                  const format::Acquire& record) {
  const uint64_t address = record.key.value;
  if (tensors_.contains(address)) ReleaseTensor(0, address);
  auto known = sites_.find(stack);
  if (known == sites_.end())
    known =
        sites_.emplace(stack, TensorSite{stages_.Of(stack), context_.ledger.stacks.PathOf(stack)})
            .first;
  TensorSite& site = known->second;
  Block tensor = NewBlock(stack, record);
  tensor.tensor = true;
  NoteTensor(thread, address, site, tensor);
  Announce(address, tensor, true);
  if (site.account != nullptr && tensor.on_card()) {
    std::tie(tensor.account, tensor.tally) = std::pair(site.account, site.tally);
    ChargeTally(tensor);
  } else {
    Charge(tensor, call.resource);
    std::tie(site.account, site.tally) = std::pair(tensor.account, tensor.tally);
  }
  tensors_.emplace(address, tensor);
}

[[gnu::flatten]] void DeviceMemory::ReleaseTensor(uint64_t thread, uint64_t address) {
  const auto tensor = tensors_.find(address);
  if (tensor == tensors_.end()) return;
  NoteReleaseBy(thread);
  Discharge(tensor->second);
  ForgetTensor(address, tensor->second);
  Announce(address, tensor->second, false);
  tensors_.erase(tensor);
}

void DeviceMemory::NoteTensor(uint64_t thread, uint64_t address, const TensorSite& site,
                              Block& tensor) {
  if (!tensor.on_card()) return;
  const Staging& staging = site.staging;
  const uint64_t path = site.path;
  const uint64_t before = clock_.tick();
  clock_.Note(thread, tensor.stack, path, staging);
  tensor.tick = clock_.tick();
  if (tensor.tick != before) {
    if (clock_.has_model()) process().training.steps.Add(context_.now, clock_.step());
    for (auto& [number, device] : devices_) {
      StepState& peaks = device.progress;
      peaks.last_peak = clock_.step() > 1 ? peaks.peak : 0;
      peaks.highest_peak = clock_.step() > 1 ? std::max(peaks.highest_peak, peaks.peak) : 0;
      peaks.peak = device.tensor_bytes;
    }
  }
  FollowPass(thread, staging, tensor);

  Device& device = DeviceOf(tensor.traits.device);
  device.tensor_bytes += tensor.size;
  device.progress.peak = std::max(device.progress.peak, device.tensor_bytes);
  if (tensor.size <= kLargeTensor) return;
  tensor.offset = device.expandable.Place(tensor.size);
  if (Block* segment = SegmentAt(address)) segment->vacant = false;
  Sizes& sizes = sizes_.try_emplace(path, Sizes{tensor.stack}).first->second;
  if (sizes.tick != tensor.tick) {
    const bool counted = clock_.StepOf(sizes.tick) != 0;
    sizes.rises += counted && sizes.earlier != 0 && sizes.largest > sizes.earlier ? 1 : 0;
    sizes.earlier = counted ? std::max(sizes.earlier, sizes.largest) : 0;
    sizes.largest = 0;
    sizes.tick = tensor.tick;
  }
  sizes.largest = std::max(sizes.largest, tensor.size);
}

void DeviceMemory::ForgetTensor(uint64_t address, const Block& tensor) {
  if (!tensor.on_card()) return;
  if (tensor.pass == pass_.number && tensor.pass != 0) pass_.bytes -= tensor.size;
  Device& device = DeviceOf(tensor.traits.device);
  device.tensor_bytes -= tensor.size;
  ++device.progress.releases;
  if (tensor.size <= kLargeTensor) return;
  device.expandable.Free({tensor.offset, tensor.size});
  if (Block* segment = tensor.size >= kOwnSegment ? SegmentAt(address) : nullptr)
    segment->vacant = tensor.size + kSegmentRounding > segment->size;
  const uint64_t life = clock_.tick() - tensor.tick;
  if (life < 2) return;
  const uint64_t path = context_.ledger.stacks.PathOf(tensor.stack);
  Sizes& sizes = sizes_.try_emplace(path, Sizes{tensor.stack}).first->second;
  sizes.last_ended = clock_.tick();
  if (life > sizes.longest_life)
    std::tie(sizes.longest_life, sizes.longest_ended) = std::pair(life, clock_.tick());
}

void DeviceMemory::FollowPass(uint64_t thread, const Staging& staging, Block& tensor) {
  const TensorRole role = staging.backward                     ? TensorRole::kGradients
                          : staging.stage == Stage::kOptimizer ? TensorRole::kOptimizer
                                                               : TensorRole::kOther;
  const bool returned = thread == pass_.thread && (role != pass_.role || pass_.handed_over);
  if (returned) EndPass();
  if (role == TensorRole::kOther) return;
  if (pass_.role == TensorRole::kOther) {
    pass_ = {pass_.number + 1, role, tensor.stack,
             staging.autograd_thread ? clock_.lead() : thread};
    // The first is the gradient of the loss itself.
    if (staging.backward && !staging.autograd_thread) return;
  }
  if (role != pass_.role) return;
  pass_.handed_over |= staging.autograd_thread;
  pass_.bytes += tensor.size;
  tensor.pass = pass_.number;
}

// The thread that called backward() does nothing until that is over.
void DeviceMemory::NoteReleaseBy(uint64_t thread) {
  if (pass_.handed_over && thread == pass_.thread) EndPass();
}

void DeviceMemory::EndPass() {
  if (pass_.role != TensorRole::kOther && pass_.bytes != 0) {
    uint64_t& most = most_outliving_[pass_.stack];
    if (pass_.bytes > most) NoteOutliving();
    most = std::max(most, pass_.bytes);
  }
  pass_.role = TensorRole::kOther;
}

// A gradient is as large as its parameter. cuBLAS's workspace outlives the first pass too, and may
// be as large as one. It is made early, by a stack that makes nothing else.
void DeviceMemory::NoteOutliving() {
  std::vector<const Block*> made;
  std::map<StackId, uint64_t> by_stack;
  std::multiset<uint64_t> parameters;
  for (const auto& [address, tensor] : tensors_) {
    if (tensor.pass == pass_.number) {
      made.push_back(&tensor);
      ++by_stack[tensor.stack];
    } else if (clock_.StepOf(tensor.tick) == 0 || stages_.Of(tensor.stack).stage == Stage::kModel) {
      parameters.insert(tensor.size);
    }
  }
  std::ranges::sort(made, std::greater(), [&](const Block* tensor) {
    return std::tuple(by_stack[tensor->stack] > 1, tensor->since, tensor->size);
  });
  std::vector<TensorSort> sorts;
  for (const bool exact : {true, false}) {
    for (const Block*& tensor : made) {
      if (tensor == nullptr ||
          (pass_.role == TensorRole::kGradients && !TakeLike(parameters, tensor->size, exact))) {
        continue;
      }
      sorts.push_back({tensor->stack, tensor->size, tensor->size, pass_.role, 1});
      tensor = nullptr;
    }
  }
  Training::Merge(process().training.outlived, sorts, context_.ledger.stacks);
}

// An address that has changed hands since the survey began tells nothing.
void DeviceMemory::Observe(const Survey& survey) {
  std::vector<TensorSort> sorts;
  for (const auto& [address, storage] : survey.storages) {
    const auto tensor = tensors_.find(address);
    if (tensor == tensors_.end()) continue;
    const Block& block = tensor->second;
    if (block.since <= survey.outline.time && storage.size <= block.size)
      sorts.push_back({block.stack, block.size, storage.size, storage.role, 1});
  }
  Training& training = process().training;
  Training::Merge(training.surveyed, sorts, context_.ledger.stacks);
  if (training.outlines.size() == kOutlinesKept) training.outlines.erase(training.outlines.begin());
  training.outlines.push_back(survey.outline);
}

std::vector<ExpandableSegment::Piece> DeviceMemory::PiecesOn(uint64_t device) const {
  std::vector<ExpandableSegment::Piece> pieces;
  for (const auto& [address, tensor] : tensors_) {
    if (tensor.traits.device == device && tensor.on_card() && tensor.size > kLargeTensor)
      pieces.push_back({tensor.offset, tensor.size});
  }
  return pieces;
}

void DeviceMemory::TransferTensors(Archive& a) {
  const StackTable& stacks = context_.ledger.stacks;
  clock_.Transfer(a, stacks);
  a(pass_.number, UpTo(pass_.role, TensorRole::kOptimizer), StackRef(pass_.stack), pass_.thread,
    pass_.handed_over, pass_.bytes);
  a.Each(most_outliving_, [&](StackId& stack, uint64_t& bytes) { a(StackRef(stack), bytes); });
  std::vector<Sizes> sizes;
  for (const auto& [path, own] : sizes_) sizes.push_back(own);
  std::ranges::sort(sizes, {}, &Sizes::stack);
  a.Each(sizes, [&](Sizes& s) {
    a(StackRef(s.stack), s.tick, s.largest, s.earlier, s.rises, s.longest_life, s.longest_ended,
      s.last_ended);
  });
  if (!a.loading()) return;

  for (const Sizes& own : sizes) sizes_[stacks.PathOf(own.stack)] = own;
  for (auto& [number, device] : devices_) device.expandable.Restore(PiecesOn(number));
  for (const auto& [resource, table] : blocks_) {
    for (const auto& [address, block] : table) Announce(address, block, true);
  }
  for (const auto& [address, range] : ranges_) Announce(address, range.memory->block, true);
  for (const auto& [address, tensor] : tensors_) Announce(address, tensor, true);
}

}  // namespace gputrace
