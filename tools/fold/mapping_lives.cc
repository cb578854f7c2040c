#include "tools/fold/mapping_lives.h"

#include <algorithm>

#include "tools/replay/addresses.h"

namespace gputrace {
namespace {

// An mremap or a munmap that takes longer than this, across a fold, is taken for a new mapping.
constexpr uint64_t kLongestCall = 2'000'000'000;

}  // namespace

void MappingLives::Insert(uint64_t start, Piece piece, uint64_t time) {
  segments_.Use(piece.segment, time);
  pieces_.emplace(start, std::move(piece));
}

void MappingLives::Inherit(const Pieces& pieces, uint64_t time) {
  for (auto [start, piece] : pieces) {
    piece.life = NewLife(0);  // It has seen every moment, so whatever cuts it is kept.
    piece.call = 0;
    Insert(start, std::move(piece), time);
  }
}

void MappingLives::Cut(const Position& at, const format::Release& release, Unmapped& cut) {
  const uint64_t start = release.key.value;
  const uint64_t end = EndOfRange(start, release.size);
  for (;;) {
    auto found = pieces_.upper_bound(start);
    if (found != pieces_.begin() && std::prev(found)->second.end > start) --found;
    if (found == pieces_.end() || found->first >= end || start >= end) return;
    const uint64_t from = found->first;
    Piece piece = std::move(found->second);
    pieces_.erase(found);
    for (const auto& [rest_start, rest_end] : {std::pair(from, start), std::pair(end, piece.end)}) {
      if (rest_start >= rest_end) continue;
      Piece rest = piece;
      rest.end = rest_end;
      Insert(rest_start, std::move(rest), at.time);
    }
    segments_.EndUse(piece.segment);
    judge_.Weigh(piece.life);
    piece.life->Add(at, release);
    piece.end = std::min(piece.end, end);
    cut.pieces.emplace_back(std::max(from, start), std::move(piece));
  }
}

// The record is made to stand alone: it names its file, and continues no other mapping.
void MappingLives::Take(const Position& at, format::Acquire record, std::string_view name) {
  const uint64_t start = record.key.value;
  if (record.size == 0 || start == UINT64_MAX) return;
  if ((record.traits & format::kMappingNamed) != 0) name = record.name.text;
  Piece piece = {.traits = record.traits & ~format::kMappingNamed,
                 .name = std::string(name),
                 .segment = {record.device, record.inode}};
  if ((record.traits & format::kMappingCounted) != 0) {
    const auto open = pieces_.find(start);
    if (open != pieces_.end() && (open->second.traits & format::kMappingCounted) != 0) {
      ++open->second.opens;
      open->second.call = record.call;
      return;
    }
  }
  if ((record.traits & format::kMappingMoved) != 0) {
    const Unmapped& old = last_unmapped_[at.tid];
    const auto kept = pieces_.find(record.source - 1);
    if (kept != pieces_.end() && old.start != record.source - 1) {
      piece = kept->second;
    } else if (old.start == record.source - 1 && !old.pieces.empty()) {
      piece = old.pieces.front().second;
    } else {
      piece.traits = format::kMappingAnonymous;
    }
  }
  Position replacing = at.Beside(-1);
  replacing.tid = 0;
  Unmapped replaced;
  Cut(replacing, {record.call, {start}, record.size}, replaced);

  record.traits = piece.traits | (piece.name.empty() ? 0 : format::kMappingNamed);
  record.name = {piece.name};
  record.source = 0;
  record.device = piece.segment.device;
  record.inode = piece.segment.inode;
  piece.end = EndOfRange(start, record.size);
  piece.life = NewLife(at, record);
  piece.life->needs = segments_.Use(piece.segment, at.time);
  pieces_.emplace(start, std::move(piece));
}

void MappingLives::Take(const Position& at, const format::Release& record) {
  const uint64_t start = record.key.value;
  Unmapped& cut = last_unmapped_[at.tid];
  cut.at = at;
  cut.start = start;
  cut.pieces.clear();
  if (start % kPageSize != 0) return;
  if (record.size != 0) return Cut(at, record, cut);
  const auto whole = pieces_.find(start);
  if (whole != pieces_.end() && --whole->second.opens == 0)
    Cut(at, {record.call, {start}, whole->second.end - start}, cut);
}

void MappingLives::Take(const Position& at, const format::InheritMapping& record) {
  if (record.start % kPageSize != 0 || record.start + record.size <= record.start) return;
  Unmapped replaced;
  Cut(at.Beside(-1), {0, {record.start}, record.size}, replaced);
  const Piece piece = {NewLife(at, record),
                       record.start + record.size,
                       record.traits,
                       std::string(record.name),
                       {record.device, record.inode}};
  piece.life->needs = segments_.Use(piece.segment, at.time);
  judge_.Keep(piece.life);
  pieces_.emplace(record.start, piece);
}

// Both the release and its undoing are dropped.
void MappingLives::Undo(uint32_t tid, uint64_t start) {
  Unmapped cut = std::exchange(last_unmapped_[tid], {});
  if (cut.start != start) return;
  for (auto& [from, piece] : cut.pieces) {
    piece.life->Remove(cut.at.order);
    piece.opens = std::max<uint64_t>(piece.opens, 1);
    auto above = pieces_.lower_bound(from);
    if (above != pieces_.end() && above->first < piece.end) continue;  // It has been taken since.
    segments_.Use(piece.segment, cut.at.time);
    if (above != pieces_.end() && above->first == piece.end && above->second.life == piece.life) {
      piece.end = above->second.end;
      segments_.EndUse(piece.segment);
      above = pieces_.erase(above);
    }
    if (above != pieces_.begin() && std::prev(above)->second.end == from &&
        std::prev(above)->second.life == piece.life) {
      std::prev(above)->second.end = piece.end;
      segments_.EndUse(piece.segment);
    } else {
      pieces_.emplace(from, std::move(piece));
    }
  }
}

void MappingLives::KeepHeld() const {
  for (const auto& [start, piece] : pieces_) judge_.Keep(piece.life);
}

void MappingLives::KeepUnfinished(const Position& at) const {
  for (const auto& [tid, cut] : last_unmapped_) {
    if (cut.at.time + kLongestCall < at.time) continue;
    for (const auto& [start, piece] : cut.pieces) judge_.Keep(piece.life);
  }
  Position next = at;
  for (const auto& [start, piece] : pieces_) {
    for (uint64_t i = 1; i < piece.opens && piece.call != 0; ++i, ++next.order) {
      piece.life->Add(next, format::Acquire{.call = piece.call,
                                            .key = {start},
                                            .traits = format::kMappingCounted,
                                            .size = piece.end - start});
    }
  }
}

void MappingLives::LetGo() {
  for (const auto& [start, piece] : pieces_) segments_.EndUse(piece.segment);
  pieces_.clear();
}

}  // namespace gputrace
