#include "tools/replay/device_memory.h"

#include <algorithm>

namespace gputrace {
namespace {

using format::GpuKind;
using format::GpuTraits;

constexpr uint64_t kLargest = uint64_t{1} << 56;  // Keeps sums from a damaged trace in range.

std::string_view ResourceOf(GpuKind kind) {
  if (kind == GpuKind::kHost) return format::kPinnedMemory;
  return kind == GpuKind::kManaged ? kManagedMemory : format::kGpuMemory;
}

}  // namespace

// What is imported is counted where it was made.
bool DeviceMemory::Block::on_card() const {
  return size != 0 && (traits.kind == GpuKind::kPlain || traits.kind == GpuKind::kArray ||
                       traits.kind == GpuKind::kPooled);
}

uint64_t DeviceMemory::Device::traced() const {
  uint64_t reserved = 0;
  for (const auto& [pool, bytes] : pools) reserved += bytes;
  return owned + std::max(pooled, reserved);
}

// With no driver to ask, a runtime's allocations are taken to be on its first device.
DeviceMemory::Device& DeviceMemory::FindDevice(uint64_t device, std::string_view uuid) {
  const auto [entry, added] = devices_.try_emplace(device);
  if (added) {
    const CardId card = cards_.Find(process().host, uuid, device - 1);
    entry->second = {card, process().cards.size()};
    process().cards.push_back({card, device - 1});
    cards_.Join(card, context_.process, *this);
  }
  last_device_ = &*entry;
  return entry->second;
}

const std::pair<const uint64_t, DeviceMemory::Device>* DeviceMemory::OnCard(CardId card) const {
  const auto found =
      std::ranges::find(devices_, card, [](const auto& entry) { return entry.second.card; });
  return found != devices_.end() ? &*found : nullptr;
}

uint64_t DeviceMemory::Traced(CardId card) const { return OnCard(card)->second.traced(); }
bool DeviceMemory::HasContext(CardId card) const { return OnCard(card)->second.contexts > 0; }

void DeviceMemory::Observe(const format::GpuDevice& record) {
  if (record.device == 0) return;
  context_.ledger.cards[DeviceOf(record.device, record.uuid.bytes).card].capacity =
      std::min(record.capacity, kLargest);
  process().visible_devices = record.visible;
}

void DeviceMemory::Observe(const format::GpuSpace& record) {
  if (record.device == 0) return;
  Device& device = DeviceOf(record.device);
  context_.ledger.cards[device.card].capacity = std::min(record.capacity, kLargest);
  device.free_bytes = record.free_bytes;
}

void DeviceMemory::Observe(const format::GpuPool& record) {
  if (record.device == 0) return;
  Device& device = DeviceOf(record.device);
  device.pools[record.pool] = std::min(record.reserved, kLargest);
  cards_.Touch(device.card);
}

DeviceMemory::Block DeviceMemory::NewBlock(StackId stack, const format::Acquire& record) {
  Block block = {.stack = stack,
                 .size = std::min(record.size, kLargest),
                 .since = context_.now,
                 .traits = GpuTraits::Of(record.traits)};
  if (block.on_card()) block.traits.device = std::max<uint64_t>(block.traits.device, 1);
  if (block.traits.kind == GpuKind::kImported && block.traits.device != 0) {
    process().cards[DeviceOf(block.traits.device).use].imported = true;
  }
  return block;
}

void DeviceMemory::Occupy(const Block& block, int sign) {
  if (!block.on_card()) return;
  Device& device = DeviceOf(block.traits.device);
  (block.traits.kind == GpuKind::kPooled ? device.pooled : device.owned) += sign * block.size;
  cards_.Touch(device.card);
}

void DeviceMemory::Charge(Block& block, std::string_view resource) {
  if (block.traits.kind == GpuKind::kImported) return;
  Account& account = context_.AccountOf(resource);
  const What what = block.tensor                             ? "tensor"
                    : block.in_cache                         ? kCacheSegment
                    : block.size == 0                        ? What()
                    : block.traits.kind == GpuKind::kHost    ? "pinned block"
                    : block.traits.kind == GpuKind::kManaged ? "managed block"
                                                             : "device block";
  block.account = &account;
  block.tally = context_.TallyFor(account, block.stack, what, false, {});
  ChargeTally(block);
}

void DeviceMemory::ChargeTally(Block& block) {
  Account& account = *block.account;
  account.peak_by_bytes = block.size != 0 || account.peak_by_bytes;
  ++account.acquired;
  account.Change(block.tally, context_.now, 1, block.size);
  if (!block.on_card()) return;
  Device& device = DeviceOf(block.traits.device);
  device.load += block.size;
  cards_.Load(device.card, block.size);
  if (block.tensor) return;
  uint64_t& peak = process().cards[device.use].peak_bytes;
  peak = std::max(peak, device.traced());
}

// Call it while the block is still in its table, for the sake of a peak that ends here.
void DeviceMemory::Discharge(const Block& block) {
  if (block.account == nullptr) return;
  if (block.on_card()) {
    Device& device = DeviceOf(block.traits.device);
    cards_.Unload(device.card, block.size);
    device.load -= block.size;
  }
  ++block.account->released;
  block.account->Change(block.tally, context_.now, -1, -block.size);
}

void DeviceMemory::Drop(const Block& block) {
  Discharge(block);
  if (!block.tensor) Occupy(block, -1);
}

void DeviceMemory::TellObserver(uint64_t address, const Block& block, bool acquired) {
  if (!block.on_card() || !(block.tensor || block.in_cache)) return;
  const auto device = devices_.find(block.traits.device);
  if (device == devices_.end()) return;
  cards_.observer({acquired ? block.since : context_.now, context_.process, device->second.card,
                   block.tensor, acquired, address, block.size, block.stack,
                   clock_.StepOf(block.tick), clock_.step(), clock_.has_model()});
}

void DeviceMemory::LetGo(Virtual& memory) {
  if (--memory.users == 0) Drop(memory.block);
}

void DeviceMemory::AcquireHandle(StackId stack, const format::Acquire& record) {
  Block block = NewBlock(stack, record);
  if (block.traits.kind != GpuKind::kRetained) {
    block.in_cache = block.on_card() && roles_.InCache(stack);
    auto& entry = handles_[record.key.value];
    if (entry.first != nullptr && block.traits.kind == GpuKind::kImported) {
      ++entry.second;  // A process that imports its own memory gets the handle that it has.
      return;
    }
    if (entry.first != nullptr) LetGo(*entry.first);
    Occupy(block, 1);
    entry = {std::make_shared<Virtual>(block), 1};
    return;
  }
  auto range = ranges_.upper_bound(record.source);
  if (range == ranges_.begin() || record.source - (--range)->first >= range->second.size) return;
  const auto [entry, added] = handles_.try_emplace(record.key.value, range->second.memory, 0);
  ++entry->second.second;
  if (added) ++range->second.memory->users;
}

// Virtual memory enters the accounts when it is first mapped. On its way to an out-of-memory error,
// PyTorch creates a card's worth that it never uses, which is no peak.
void DeviceMemory::Map(const format::Acquire& record) {
  const auto handle = handles_.find(record.source - 1);
  if (handle == handles_.end() || record.size == 0) return;
  const std::shared_ptr<Virtual> memory = handle->second.first;
  Unmap(record.key.value, 1);
  ++memory->users;
  ranges_[record.key.value] = {record.size, memory};
  Announce(record.key.value, memory->block, true);
  if (memory->block.account == nullptr)
    Charge(memory->block, ResourceOf(memory->block.traits.kind));
}

void DeviceMemory::Unmap(uint64_t start, uint64_t size) {
  for (auto at = ranges_.lower_bound(start); at != ranges_.end() && at->first - start < size;) {
    Announce(at->first, at->second.memory->block, false);
    LetGo(*at->second.memory);
    at = ranges_.erase(at);
  }
}

void DeviceMemory::AcquireContext(StackId stack, const format::Acquire& record) {
  Block block = NewBlock(stack, record);
  block.size = 0;
  if (block.traits.device == 0) return;
  Device& device = DeviceOf(block.traits.device);
  if (record.key.value == block.traits.device) ++device.retains;
  if (contexts_.contains(record.key.value)) return;
  ++device.contexts;
  Charge(block, format::kContext);
  contexts_[record.key.value] = block;
  auto& first = process().cards[device.use].context;
  if (!first) first = stack;
  cards_.NoteContext(device.card);
  cards_.Touch(device.card);
}

// The last context of a device takes with it all that was made there, except pools and virtual
// memory.
void DeviceMemory::ReleaseContext(const format::Release& record) {
  const auto context = contexts_.find(record.key.value);
  if (context == contexts_.end()) return;
  const uint64_t number = context->second.traits.device;
  Device& device = DeviceOf(number);
  const bool reset = record.size != 0;
  if (record.key.value == number && !reset && device.retains > 0 && --device.retains > 0) return;
  cards_.NotePeak(device.card);
  Discharge(context->second);
  contexts_.erase(context);
  cards_.Touch(device.card);
  if (--device.contexts > 0) return;
  for (auto& [resource, table] : blocks_) {
    for (auto at = table.begin(); at != table.end();) {
      const bool owned =
          at->second.traits.device == number && at->second.traits.kind != GpuKind::kPooled;
      if (owned) Drop(at->second);
      owned ? table.erase(at++) : void(++at);
    }
  }
}

StackId DeviceMemory::Acquire(uint64_t thread, CallInfo& call, StackId stack,
                              const format::Acquire& record) {
  const bool tensor = call.row->table == ResourceTable::kTensors;
  stack = roles_.WithBackward(stack, tensor);
  if (tensor) {
    AcquireTensor(thread, call, stack, record);
  } else if (call.row->table == ResourceTable::kGpuHandles) {
    AcquireHandle(stack, record);
  } else if (call.row->table == ResourceTable::kGpuRanges) {
    Map(record);
  } else if (call.row->table == ResourceTable::kContexts) {
    AcquireContext(stack, record);
  } else {
    Release(0, call, {.key = record.key});
    Block block = NewBlock(stack, record);
    block.in_cache =
        block.on_card() && block.traits.kind == GpuKind::kPlain && roles_.InCache(stack);
    Occupy(block, 1);
    if (block.in_cache) NoteSegment(block);
    Announce(record.key.value, block, true);
    Charge(block, call.row->table == ResourceTable::kGpuBlocks ? ResourceOf(block.traits.kind)
                                                               : call.resource);
    blocks_[call.resource][record.key.value] = block;
  }
  return stack;
}

void DeviceMemory::Release(uint64_t thread, CallInfo& call, const format::Release& record) {
  if (call.row->table == ResourceTable::kTensors) return ReleaseTensor(thread, record.key.value);
  if (call.row->table == ResourceTable::kGpuRanges) return Unmap(record.key.value, record.size);
  if (call.row->table == ResourceTable::kContexts) return ReleaseContext(record);
  if (call.row->table == ResourceTable::kGpuHandles) {
    const auto handle = handles_.find(record.key.value);
    if (handle == handles_.end() || --handle->second.second > 0) return;
    LetGo(*handle->second.first);
    handles_.erase(handle);
    return;
  }
  auto& table = blocks_[call.resource];
  const auto block = table.find(record.key.value);
  if (block == table.end()) return;
  NoteReleaseBy(thread);
  Drop(block->second);
  Announce(block->first, block->second, false);
  table.erase(block);
}

StackId DeviceMemory::Refused(const CallInfo& call, StackId stack, uint64_t device) {
  if (call.row->table == ResourceTable::kContexts && device != 0) {
    auto& first = process().cards[DeviceOf(device).use].context;
    if (!first) first = stack;
  }
  return roles_.WithBackward(stack, false);
}

void DeviceMemory::AddItems(std::vector<Item>& items) const {
  const auto add = [&](uint64_t key, const Block& block) {
    if (block.account != nullptr)
      items.push_back(context_.ItemOf(*block.account, block.tally, key, block));
  };
  for (const auto& [resource, table] : blocks_) {
    for (const auto& [key, block] : table) add(key, block);
  }
  for (const auto& [address, tensor] : tensors_) add(address, tensor);
  for (const auto& [address, range] : ranges_) add(address, range.memory->block);
}

void DeviceMemory::Finish() {
  for (const auto& [number, device] : devices_)
    cards_.Leave(device.card, context_.process, device.load);
}

void DeviceMemory::Transfer(Archive& a) {
  a.Each(devices_, [&](uint64_t& number, Device& d) {
    a(number, Ref(Archive::kCards, d.card), Below(d.use, process().cards.size()), d.contexts,
      d.retains, d.owned, d.pooled, d.load, d.pools, d.free_bytes, d.tensor_bytes, d.progress);
    if (!a.loading() || !a.Require(!devices_.contains(number))) return;
    cards_.Join(d.card, context_.process, *this);
    cards_.Load(d.card, d.load);
  });
  const auto transfer = [&](Block& block) {
    uint64_t traits = block.traits.Packed();
    a(StackRef(block.stack), Below(block.size, kLargest + 1), Began(block.since), traits,
      block.tensor, block.in_cache);
    block.traits = GpuTraits::Of(traits);
    context_.Transfer(a, block.account, block.tally);
  };
  const auto by_key = [&](uint64_t& key, Block& block) {
    a(key);
    transfer(block);
    a(block.tick, block.pass, Below(block.offset, kLargest), block.vacant, block.beside_vacant);
  };
  const auto shared = [&](std::shared_ptr<Virtual>& memory) {
    a.Each(memory, [&](Virtual& own) {
      a(own.users);
      transfer(own.block);
    });
    a.Require(memory != nullptr);
  };
  a.Keys(blocks_, [&](std::string& resource) {
    a(resource);
    a.Each(blocks_[resource], by_key);
  });
  a.Each(tensors_, by_key);
  a.Each(contexts_, by_key);
  a.Each(handles_, [&](uint64_t& key, auto& handle) {
    a(key, handle.second);
    shared(handle.first);
  });
  a.Each(ranges_, [&](uint64_t& start, Range& range) {
    a(start, range.size);
    shared(range.memory);
  });
  a(StackRef(roles_.backward()));
  TransferTensors(a);
}

}  // namespace gputrace
