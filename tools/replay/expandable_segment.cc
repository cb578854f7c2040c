#include "tools/replay/expandable_segment.h"

#include <algorithm>

#include "tools/ledger/less.h"

namespace gputrace {

void ExpandableSegment::AddHole(uint64_t offset, uint64_t size) {
  if (size != 0 && holes_.emplace(offset, size).second) by_size_.emplace(size, offset);
}

void ExpandableSegment::RemoveHole(uint64_t offset, uint64_t size) {
  holes_.erase(offset);
  by_size_.erase({size, offset});
}

uint64_t ExpandableSegment::Place(uint64_t size) {
  const auto best = by_size_.lower_bound({size, 0});
  if (best == by_size_.end()) return std::exchange(end_, end_ + size);
  const auto [room, offset] = *best;
  RemoveHole(offset, room);
  AddHole(offset + size, room - size);
  return offset;
}

void ExpandableSegment::Free(Piece piece) {
  if (const auto next = holes_.find(piece.offset + piece.size); next != holes_.end()) {
    piece.size += next->second;
    RemoveHole(next->first, next->second);
  }
  if (auto before = holes_.lower_bound(piece.offset); before != holes_.begin()) {
    const auto [offset, size] = *--before;
    if (offset + size == piece.offset) {
      piece = {offset, size + piece.size};
      RemoveHole(offset, size);
    }
  }
  if (piece.offset + piece.size == end_) {
    end_ = piece.offset;
  } else {
    AddHole(piece.offset, piece.size);
  }
}

void ExpandableSegment::Restore(std::vector<Piece> pieces) {
  *this = {};
  std::ranges::sort(pieces);
  for (const auto& [offset, size] : pieces) {
    AddHole(end_, Less(offset, end_));
    end_ = std::max(end_, offset + size);
  }
}

uint64_t ExpandableSegment::PagesOf(std::vector<Piece> pieces) {
  std::ranges::sort(pieces);
  uint64_t pages = 0;
  uint64_t counted = 0;  // No page before this one is new.
  for (const auto& [offset, size] : pieces) {
    const uint64_t end = (offset + size + kPage - 1) / kPage;
    pages += Less(end, std::max(offset / kPage, counted));
    counted = std::max(counted, end);
  }
  return pages * kPage;
}

}  // namespace gputrace
