#include "tools/read/segment_copier.h"

#include <algorithm>
#include <cstring>

#include "tools/read/segment_header.h"

namespace gputrace {
namespace {

using format::kSegmentAlignment;
using format::SegmentHeader;

constexpr uint64_t kSearchSize = 64 << 10;

}  // namespace

// The records are read after the header that counts them. A seal can be read together with an
// older `committed`, but a header read after that is final.
std::optional<Piece> CopySegment(const TraceBytes& file, uint64_t offset) {
  auto header = SegmentHeaderIn(file.Read(offset, sizeof(SegmentHeader)));
  if (header && header->seal != 0)
    header = SegmentHeaderIn(file.Read(offset, sizeof(SegmentHeader)));
  if (!header) return std::nullopt;
  Piece piece = {offset, file.Read(offset, header->size), header};
  if (!SegmentHeaderIn(piece.bytes)) return std::nullopt;
  memcpy(piece.bytes.data(), &*header, sizeof *header);
  const size_t size = piece.bytes.size();
  piece.bytes.resize(std::min<size_t>(size, sizeof *header + header->committed));
  piece.bytes.resize(size);
  return piece;
}

std::optional<Piece> SegmentCopier::Next() {
  // A writer may have been killed between adding a segment and advancing `end`.
  while (offset_ < end_ || offset_ - end_ < format::kMaxSegmentSize) {
    if (auto piece = CopySegment(file_, offset_)) {
      offset_ += piece->bytes.size();
      return piece;
    }
    if (offset_ >= end_) break;
    const uint64_t data = std::min(file_.SkipHole(offset_), end_);
    if (data - offset_ >= kSegmentAlignment) {
      offset_ += (data - offset_) / kSegmentAlignment * kSegmentAlignment;
      continue;
    }
    Piece piece = {offset_, file_.Read(offset_, std::min(kSearchSize, end_ - offset_))};
    if (piece.bytes.empty()) break;
    size_t size = kSegmentAlignment;
    while (size < piece.bytes.size() &&
           !SegmentHeaderIn(std::string_view(piece.bytes).substr(size))) {
      size += kSegmentAlignment;
    }
    piece.bytes.resize(std::min(size, piece.bytes.size()));
    offset_ += piece.bytes.size();
    if (piece.bytes.find_first_not_of('\0') != std::string::npos) return piece;
  }
  return std::nullopt;
}

}  // namespace gputrace
