#include "tools/replay/heap_blocks.h"

#include <algorithm>
#include <climits>

#include "trace_format/heap_weight.h"

namespace gputrace {

HeapBlocks::HeapBlocks(const Context& context)
    : context_(context), process_(context.ledger.processes[context.process]) {}

void HeapBlocks::Inherit(const Heap& parent) {
  if (!parent.described) return;
  Observe(format::HeapSampler{parent.interval, parent.route, parent.allocator});
  if (!parent.in_use.empty()) Observe(format::HeapLevel{parent.in_use.points().back().value});
}

Account& HeapBlocks::OpenAccount() {
  account_ = &context_.AccountOf(format::kHeap);
  account_->peak_by_bytes = true;
  account_->follows_courses = false;
  return *account_;
}

// Unlike other resources, the heap tells apart the native routes from one Python line.
uint32_t HeapBlocks::SourceOf(StackId stack) {
  const auto known = source_ids_.find(stack);
  return known != source_ids_.end() ? known->second : AddSource(stack);
}

uint32_t HeapBlocks::AddSource(StackId stack) {
  sources_.push_back({context_.TallyFor(account(), stack, kHeapBlock, false, {})});
  process_.heap.sources.push_back({stack});
  return source_ids_[stack] = sources_.size() - 1;
}

void HeapBlocks::Change(const Block& block, int sign) {
  const uint64_t bytes = sign > 0 ? block.bytes : -block.bytes;
  Source& source = sources_[block.source];
  account().Change(source.tally, context_.now, sign * block.count, bytes);
  (sign > 0 ? account().acquired : account().released) += block.count;
  process_.heap.sources[block.source].left = source.held += bytes;
  level_ = sign > 0 || level_ > block.bytes ? level_ + bytes : 0;
}

void HeapBlocks::Plot(uint32_t source) {
  if (process_.teardown) return;
  process_.heap.sources[source].held.Add(context_.now, sources_[source].held);
  process_.heap.in_use.Add(context_.now, level_);
}

void HeapBlocks::EndMove(uint64_t tid) {
  if (const auto moved = moving_.extract(tid)) Plot(moved.mapped().source);
}

// No hook saw it being freed.
void HeapBlocks::Overwrite(const Block& block) {
  ++process_.heap.sources[block.source].overwritten;
  Change(block, -1);
  Plot(block.source);
}

[[gnu::flatten]] void HeapBlocks::Acquire(uint64_t tid, StackId stack,
                                          const format::Acquire& record) {
  const auto [entry, added] = blocks_.try_emplace(record.key.value);
  Block& block = entry->second;
  if (!added) Overwrite(block);
  const uint64_t bytes = format::HeapWeight(record.size, record.traits);
  const uint64_t count = record.size == bytes ? 1 : (bytes + record.size / 2) / record.size;
  block = {record.key.value, SourceOf(stack), static_cast<int>(std::max<uint64_t>(count, 1)), bytes,
           record.size,      context_.now};
  Change(block, 1);
  Plot(block.source);
  if (!moving_.empty()) EndMove(tid);
  if (process_.teardown) return;
  HeapSource& source = process_.heap.sources[block.source];
  source.allocated += bytes;
  source.blocks += block.count;
  source.variance += static_cast<double>(bytes) * static_cast<double>(bytes - record.size);
  ++source.samples;
}

[[gnu::flatten]] void HeapBlocks::Release(uint64_t tid, std::string_view function,
                                          const format::Release& record) {
  if (!moving_.empty()) EndMove(tid);
  const auto released = blocks_.find(record.key.value);
  if (released == blocks_.end()) return;
  Change(released->second, -1);
  if (function.starts_with("realloc") || function == "rallocx") {
    moving_[tid] = released->second;
  } else {
    Plot(released->second.source);
  }
  blocks_.erase(released);
}

void HeapBlocks::Observe(const format::HeapKept& record) {
  for (const auto& [tid, block] : moving_) {
    if (block.address != record.address || !blocks_.try_emplace(block.address, block).second)
      continue;
    Change(block, 1);
    account().acquired -= block.count;
    account().released -= block.count;
  }
}

void HeapBlocks::Observe(const format::HeapSampler& record) {
  Heap& heap = process_.heap;
  heap.described = true;
  heap.interval = std::min(record.interval, format::kMaxHeapInterval);
  heap.route = record.route;
  heap.allocator = record.allocator;
}

void HeapBlocks::Observe(const format::HeapLevel& record) {
  level_ = record.bytes;
  process_.heap.dropped = record.dropped;
  if (!process_.teardown) process_.heap.in_use.Add(context_.now, level_);
}

void HeapBlocks::AddItems(std::vector<Item>& items) const {
  for (const auto& [address, block] : blocks_) {
    items.push_back({.resource = std::string(format::kHeap),
                     .key = address,
                     .size = block.size,
                     .what = kHeapBlock,
                     .stack = process_.heap.sources[block.source].stack,
                     .since = block.since,
                     .stands_for = block.bytes});
  }
}

void HeapBlocks::Transfer(Archive& a) {
  for (size_t i = sources_.size(); i < process_.heap.sources.size(); ++i) {
    const HeapSource& source = process_.heap.sources[i];
    source_ids_[source.stack] = i;
    sources_.push_back(
        {context_.TallyFor(account(), source.stack, kHeapBlock, false, {}), source.left});
  }
  const auto transfer = [&](Block& block) {
    a(block.address, Below(block.source, sources_.size()), Below(block.count, INT_MAX), block.bytes,
      block.size, Began(block.since));
  };
  a(level_);
  a.Each(blocks_, [&](uint64_t& address, Block& block) {
    transfer(block);
    address = block.address;
  });
  a.Each(moving_, [&](uint64_t& tid, Block& block) {
    a(tid);
    transfer(block);
  });
}

}  // namespace gputrace
