#include "tools/replay/address_space.h"

#include <algorithm>

#include "tools/replay/addresses.h"
#include "tools/replay/holdings.h"

namespace gputrace {

AddressSpace::AddressSpace(const Context& context)
    : context_(context), account_(context.AccountOf(format::kMapping)) {
  account_.peak_by_bytes = true;
}

What AddressSpace::WhatIs(const Mapping& mapping) const {
  if (mapping.segment) return context_.segments.WhatIs(mapping.segment);
  if ((mapping.traits & format::kMappingAnonymous) == 0) return kMappedFile;
  return (mapping.traits & format::kMappingShared) != 0 ? kSharedMapping : kPrivateMemory;
}

void AddressSpace::Insert(uint64_t start, Mapping mapping) {
  context_.segments.Use(mapping.segment, UseOf(mapping));
  mapping.tally =
      context_.TallyFor(account_, mapping.stack, WhatIs(mapping), mapping.inherited, mapping.name);
  account_.Change(mapping.tally, context_.now, 1, mapping.end - start);
  mappings_.emplace(start, std::move(mapping));
}

void AddressSpace::Inherit(const Mappings& mappings) {
  for (auto [start, mapping] : mappings) {
    mapping.inherited = true;
    mapping.since = context_.now;
    ++account_.inherited;
    Insert(start, std::move(mapping));
  }
}

void AddressSpace::Cut(uint64_t start, uint64_t end, Unmapped& cut) {
  for (;;) {
    auto at = mappings_.upper_bound(start);
    if (at != mappings_.begin() && std::prev(at)->second.end > start) --at;
    if (at == mappings_.end() || at->first >= end || start >= end) return;
    const uint64_t from = at->first;
    Mapping mapping = std::move(at->second);
    mappings_.erase(at);
    // What remains goes on using the segment, so it is counted in before the old use ends.
    int pieces = -1;
    for (const auto& [piece_start, piece_end] :
         {std::pair(from, start), std::pair(end, mapping.end)}) {
      if (piece_start >= piece_end) continue;
      context_.segments.Use(mapping.segment, UseOf(mapping));
      mappings_.emplace(piece_start, mapping).first->second.end = piece_end;
      ++pieces;
    }
    context_.segments.EndUse(mapping.segment, UseOf(mapping));
    cut.split_first |= from < start;
    cut.split_last = end < mapping.end;
    mapping.end = std::min(mapping.end, end);
    account_.Change(mapping.tally, context_.now, pieces, std::max(from, start) - mapping.end);
    if (pieces < 0) {
      ++account_.released;
      ++cut.released;
    }
    cut.pieces.emplace_back(std::max(from, start), std::move(mapping));
  }
}

void AddressSpace::Map(uint64_t tid, StackId stack, const format::Acquire& record,
                       const std::string& name) {
  const uint64_t start = record.key.value;
  if (record.size == 0 || start == UINT64_MAX) return;
  Mapping mapping = {.traits = record.traits & ~format::kMappingNamed,
                     .name = name,
                     .segment = {record.device, record.inode}};
  if ((record.traits & format::kMappingNamed) != 0) mapping.name = record.name.text;
  if ((record.traits & format::kMappingCounted) != 0) {
    const auto open = mappings_.find(start);
    if (open != mappings_.end() && (open->second.traits & format::kMappingCounted) != 0) {
      ++open->second.opens;
      return;
    }
  }
  if ((record.traits & format::kMappingMoved) != 0) {
    const Unmapped& old = last_unmapped_[tid];
    const auto kept = mappings_.find(record.source - 1);
    if (kept != mappings_.end() && old.start != record.source - 1) {
      mapping = kept->second;
    } else if (old.start == record.source - 1 && !old.pieces.empty()) {
      mapping = old.pieces.front().second;
    } else {
      mapping.traits = format::kMappingAnonymous;
    }
  }
  mapping.end = EndOfRange(start, record.size);
  mapping.stack = stack;
  mapping.inherited = false;
  mapping.since = context_.now;
  Unmapped replaced;
  Cut(start, mapping.end, replaced);
  ++account_.acquired;
  Insert(start, std::move(mapping));
}

void AddressSpace::Unmap(uint64_t tid, const format::Release& record) {
  const uint64_t start = record.key.value;
  Unmapped& cut = last_unmapped_[tid];
  cut.start = start;
  cut.time = context_.now;
  cut.released = 0;
  cut.split_first = cut.split_last = false;
  cut.pieces.clear();
  if (start % kLeastPageSize != 0) return;  // The call is bound to fail.
  if (record.size != 0) return Cut(start, EndOfRange(start, record.size), cut);
  const auto whole = mappings_.find(start);
  if (whole != mappings_.end() && --whole->second.opens == 0) Cut(start, whole->second.end, cut);
}

void AddressSpace::Undo(uint64_t tid, uint64_t start) {
  Unmapped cut = std::exchange(last_unmapped_[tid], {});
  if (cut.start != start || cut.pieces.empty()) return;
  account_.released -= cut.released;
  // At the mapping limit it is the split that the kernel refuses, so the parts are one again.
  auto& [first_start, first] = cut.pieces.front();
  if (auto below = mappings_.lower_bound(start); cut.split_first && below != mappings_.begin()) {
    --below;
    if (below->second.end == start && below->second.tally == first.tally)
      first_start = below->first;
  }
  Mapping& last = cut.pieces.back().second;
  const auto above = mappings_.find(last.end);
  if (cut.split_last && above != mappings_.end() && above->second.tally == last.tally) {
    last.end = above->second.end;
  }
  for (auto& [piece_start, mapping] : cut.pieces) {
    Unmapped rejoined;
    Cut(piece_start, mapping.end, rejoined);
    account_.released -= rejoined.released;
    mapping.opens = std::max(mapping.opens, 1U);
    Insert(piece_start, std::move(mapping));
  }
}

std::vector<Holding> AddressSpace::Holdings() const {
  HoldingSums sums;
  const Mapping* previous = nullptr;
  for (const auto& [start, mapping] : mappings_) {
    Holding& holding = sums.Add({.process = context_.process,
                                 .stack = mapping.stack,
                                 .what = WhatIs(mapping),
                                 .inherited = mapping.inherited},
                                mapping.end - start, mapping.name);
    // The kernel joins like neighbours of private memory, which then count as one to its limit.
    if (holding.what == kPrivateMemory && previous != nullptr && previous->end == start &&
        previous->traits == mapping.traits) {
      --holding.amount.count;
    }
    previous = &mapping;
  }
  return sums.Take();
}

void AddressSpace::AddItems(std::vector<Item>& items) const {
  for (const auto& [start, mapping] : mappings_) {
    items.push_back(
        {std::string(format::kMapping), start, mapping.end - start, WhatIs(mapping),
         mapping.name.empty() ? context_.segments.NameOf(mapping.segment) : mapping.name,
         mapping.stack, mapping.inherited, false, mapping.since, bool(mapping.segment)});
  }
}

void AddressSpace::LetGo() {
  for (const auto& [start, mapping] : mappings_) {
    context_.segments.EndUse(mapping.segment, UseOf(mapping));
  }
  mappings_.clear();
}

void AddressSpace::Transfer(Archive& a) {
  a.Each(mappings_, [&](uint64_t& start, Mapping& mapping) {
    a(start, mapping);
    a.Require(start < mapping.end && mapping.tally < account_.tallies.size());
  });
  a.Each(last_unmapped_, [&](uint64_t& tid, Unmapped& cut) {
    a(tid, cut.time);
    if (a.RequireRecent(cut.time))
      a(cut.start, cut.released, cut.split_first, cut.split_last, cut.pieces);
  });
}

}  // namespace gputrace
