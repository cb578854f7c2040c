#include "tools/fold/gpu_lives.h"

namespace gputrace {
namespace {

using format::GpuKind;
using format::GpuTraits;

std::optional<Position> TakeLast(std::vector<Position>& positions) {
  if (positions.empty()) return std::nullopt;
  const Position last = positions.back();
  positions.pop_back();
  return last;
}

}  // namespace

// Within a longer life, a pair that no moment has seen cancels out.
void GpuLives::Close(const LifePtr& life, const std::optional<Position>& opened, const Position& at,
                     const format::Release& record) const {
  judge_.Weigh(life);
  if (opened && !judge_.Witnessed({.begin = opened->time})) {
    life->Remove(opened->order);
    life->Remove(opened->Beside(-1).order);
  } else {
    life->Add(at, record);
  }
}

Life* GpuLives::AcquireHandle(const Position& at, const format::Acquire& record) {
  const GpuKind kind = GpuTraits::Of(record.traits).kind;
  const auto known = handles_.find(record.key.value);
  std::shared_ptr<Virtual> memory;
  if (kind == GpuKind::kRetained) {
    auto range = ranges_.upper_bound(record.source);
    if (range == ranges_.begin() || record.source - (--range)->first >= range->second.size)
      return nullptr;
    range->second.again.reset();  // The retain needs it.
    memory = known != handles_.end() ? known->second.memory : range->second.memory;
  } else if (known != handles_.end() && kind == GpuKind::kImported) {
    memory = known->second.memory;
  } else {
    while (handles_.contains(record.key.value))
      ReleaseHandle(at.Beside(-2), {record.call, record.key});
    memory = std::make_shared<Virtual>(Virtual{NewLife(at.time)});
  }
  const auto [handle, added] = handles_.try_emplace(record.key.value, Handle{memory});
  if (!added) handle->second.retains.push_back(at);
  memory->life->Add(at, record);
  return memory->life.get();
}

void GpuLives::ReleaseHandle(const Position& at, const format::Release& record) {
  const auto handle = handles_.find(record.key.value);
  if (handle == handles_.end()) return;
  const auto retained = TakeLast(handle->second.retains);
  Close(handle->second.memory->life, retained, at, record);
  if (!retained) handles_.erase(handle);
}

Life* GpuLives::Map(const Position& at, const format::Acquire& record) {
  const auto handle = handles_.find(record.source - 1);
  if (handle == handles_.end() || record.size == 0) return nullptr;
  const std::shared_ptr<Virtual> memory = handle->second.memory;
  Unmap(at.Beside(-2), {record.call, record.key, 1});
  const bool again = std::exchange(memory->mapped, true);
  ranges_[record.key.value] = {memory, record.size, again ? std::optional(at) : std::nullopt};
  memory->life->Add(at, record);
  return memory->life.get();
}

void GpuLives::Unmap(const Position& at, const format::Release& record) {
  const uint64_t start = record.key.value;
  for (auto range = ranges_.lower_bound(start);
       range != ranges_.end() && range->first - start < record.size;) {
    Close(range->second.memory->life, range->second.again, at, record);
    range = ranges_.erase(range);
  }
}

Life* GpuLives::AcquireContext(const Position& at, const format::Acquire& record) {
  const uint64_t number = GpuTraits::Of(record.traits).device;
  if (number == 0) return nullptr;
  Device& device = devices_[number];
  if (device.life == nullptr) device.life = NewLife(at.time);
  if (!std::exchange(device.had_context, true)) judge_.Keep(device.life);
  const bool primary = record.key.value == number;
  if (primary) ++device.retains;
  if (contexts_.contains(record.key.value)) {
    if (!primary) return nullptr;
    device.further.push_back(at);
  } else {
    const bool beside = device.contexts++ > 0 && !primary;
    contexts_[record.key.value] = {number, beside ? std::optional(at) : std::nullopt};
  }
  device.life->Add(at, record);
  return device.life.get();
}

void GpuLives::ReleaseContext(const Position& at, const format::Release& record) {
  const auto context = contexts_.find(record.key.value);
  if (context == contexts_.end()) return;
  const auto [number, further] = context->second;
  Device& device = devices_[number];
  const bool counted = record.key.value == number && record.size == 0 && device.retains > 0;
  if (counted && --device.retains > 0)
    return Close(device.life, TakeLast(device.further), at, record);
  contexts_.erase(context);
  if (record.key.value == number) device.further.clear();
  // A context that has outlived the device's others is what ends them.
  for (auto& [key, other] : contexts_) {
    if (other.device == number && !further) other.further.reset();
  }
  Close(device.life, --device.contexts > 0 ? further : std::nullopt, at, record);
  if (device.contexts > 0) return;
  absl::erase_if(blocks_, [&, ended = number](auto& block) {
    if (block.second.device != ended) return false;
    judge_.Weigh(block.second.life);
    if (block.second.life->kept) judge_.Keep(device.life);
    return true;
  });
  // A reset leaves the count of retains standing, and so must a replay.
  if (device.retains > 0) judge_.Keep(device.life);
  device.life = nullptr;
}

Life* GpuLives::Take(const Position& at, Resource::Table table, uint32_t resource,
                     const format::Acquire& record) {
  if (table == Resource::Table::kGpuHandles) return AcquireHandle(at, record);
  if (table == Resource::Table::kGpuRanges) return Map(at, record);
  if (table == Resource::Table::kContexts) return AcquireContext(at, record);
  Block& block = blocks_[{resource, record.key.value}];
  if (block.life != nullptr)
    judge_.End(block.life, at.Beside(-2), format::Release{record.call, record.key});
  const GpuTraits traits = GpuTraits::Of(record.traits);
  const bool on_card = record.size != 0 && traits.kind <= GpuKind::kPooled;
  const bool owned = table != Resource::Table::kTensors && traits.kind != GpuKind::kPooled;
  block = {NewLife(at, record), owned ? std::max<uint64_t>(traits.device, on_card ? 1 : 0) : 0};
  return block.life.get();
}

void GpuLives::Take(const Position& at, Resource::Table table, uint32_t resource,
                    const format::Release& record) {
  if (table == Resource::Table::kGpuHandles) return ReleaseHandle(at, record);
  if (table == Resource::Table::kGpuRanges) return Unmap(at, record);
  if (table == Resource::Table::kContexts) return ReleaseContext(at, record);
  const auto block = blocks_.find(std::pair(resource, record.key.value));
  if (block == blocks_.end()) return;
  judge_.End(block->second.life, at, record);
  blocks_.erase(block);
}

void GpuLives::KeepHeld() const {
  for (const auto& [key, block] : blocks_) judge_.Keep(block.life);
  for (const auto& [key, handle] : handles_) judge_.Keep(handle.memory->life);
  for (const auto& [start, range] : ranges_) judge_.Keep(range.memory->life);
  for (const auto& [number, device] : devices_) judge_.Keep(device.life);
}

}  // namespace gputrace
