#include "tools/read/segment_reader.h"

#include <algorithm>
#include <cstring>

#include "tools/read/bytes_read.h"
#include "tools/read/segment_header.h"

namespace gputrace {
namespace {

using format::kSegmentAlignment;
using format::SegmentHeader;

std::optional<SegmentHeader> HeaderAt(const TraceBytes& bytes, uint64_t offset) {
  return SegmentHeaderIn(bytes.Read(offset, sizeof(SegmentHeader)));
}

}  // namespace

SegmentReader::SegmentReader(TraceFile file)
    : file_(std::move(file)), in_kept_(file_.folded != nullptr) {
  if (!in_kept_) return;
  damage_ = {file_.folded->damaged_bytes, file_.folded->torn_bytes};
  due_ = file_.folded->from.open;
}

// What was missing from the end may have come.
void SegmentReader::Update(const format::FileHeader& header) {
  file_.header = header;
  damage_.torn_bytes = file_.folded != nullptr ? file_.folded->torn_bytes : 0;
}

void SegmentReader::PutBack(const LoadedSegment& segment, uint64_t taken) {
  if (segment.offset != 0) put_back_[segment.offset] = taken;
}

void SegmentReader::EndPass() {
  SkipKept();
  due_.merge(put_back_);
}

// Whatever must be passed over before the header's `end` is damage. Beyond it lie only zeros, or
// segments that a running job has added since.
std::optional<SegmentHeader> SegmentReader::FindHeader(const TraceBytes& bytes, uint64_t end) {
  constexpr size_t kSearchSize = 64 << 10;
  for (size_t size = sizeof(SegmentHeader);; size = kSearchSize) {
    const std::string found = bytes.Read(offset_, size);
    if (found.size() < sizeof(SegmentHeader)) {
      if (offset_ < end) damage_.torn_bytes += end - offset_;
      return std::nullopt;
    }
    for (size_t at = 0; at + sizeof(SegmentHeader) <= found.size(); at += kSegmentAlignment) {
      if (const auto header = SegmentHeaderIn(std::string_view(found).substr(at))) return header;
      if (offset_ >= end) return std::nullopt;
      damage_.damaged_bytes += kSegmentAlignment;
      offset_ += kSegmentAlignment;
    }
    const uint64_t data = std::min(bytes.SkipHole(offset_), end);
    const uint64_t hole = (data - std::min(data, offset_)) / kSegmentAlignment * kSegmentAlignment;
    damage_.damaged_bytes += hole;
    offset_ += hole;
  }
}

std::optional<LoadedSegment> SegmentReader::Load(const TraceBytes& bytes, uint64_t offset,
                                                 const SegmentHeader& header) {
  trace_bytes_read += header.size;
  const uint32_t room = header.size - sizeof header;
  LoadedSegment segment = {.start_time = header.start_time, .offset = offset};
  const auto read = [&](const SegmentHeader& fields) {
    segment.records = bytes.Read(offset + sizeof header, std::min(fields.committed, room));
    segment.sealed = fields.seal != 0;
    return fields.committed <= room &&
           (fields.seal == 0 ||
            fields.seal == format::Checksum(segment.records.data(), segment.records.size()));
  };
  const bool matches = read(header);
  segment.torn = segment.records.size() < std::min(header.committed, room);
  if (segment.torn) damage_.torn_bytes += std::min(header.committed, room) - segment.records.size();
  if (matches || segment.torn) return segment;
  // A live writer's seal can be read together with an older `committed`: look once more.
  if (const auto again = HeaderAt(bytes, offset); again && read(*again)) return segment;
  damage_.damaged_bytes += header.size;
  return std::nullopt;
}

std::optional<LoadedSegment> SegmentReader::NextIn(const TraceFile& file) {
  const TraceBytes bytes(file);
  while (const auto header = FindHeader(bytes, file.header.end)) {
    offset_ += header->size;
    if (auto segment = Load(bytes, offset_ - header->size, *header)) return segment;
  }
  if (file.packed || file.path.empty()) return std::nullopt;
  // Past the `end` that we know of, what a fold has taken would look like the end of the file.
  uint64_t reclaimed = 0;
  const std::string field = bytes.Read(offsetof(format::FileHeader, reclaimed), sizeof reclaimed);
  field.copy(reinterpret_cast<char*>(&reclaimed), sizeof reclaimed);
  if (reclaimed > offset_ && offset_ >= file.header.end) damage_.torn_bytes += reclaimed - offset_;
  if (field.empty() && damage_.torn_bytes == 0) damage_.torn_bytes = kSegmentAlignment;
  return std::nullopt;
}

std::optional<LoadedSegment> SegmentReader::NextOpen() {
  while (!due_.empty()) {
    auto open = due_.extract(due_.begin());
    const TraceBytes bytes(file_);
    const auto header = HeaderAt(bytes, open.key());
    // A copy gets its checkpoint first, and may not have come as far as that yet.
    if (!header && open.key() < file_.header.end) {
      damage_.damaged_bytes += kSegmentAlignment;
    } else if (!header || (header->committed <= open.mapped() && header->seal == 0)) {
      put_back_.insert(std::move(open));
    } else if (auto segment = Load(bytes, open.key(), *header)) {
      segment->folded = std::min<uint64_t>(open.mapped(), segment->records.size());
      return segment;
    }
  }
  return std::nullopt;
}

void SegmentReader::SkipKept() {
  if (std::exchange(in_kept_, false)) offset_ = file_.folded->from.resume;
}

std::optional<LoadedSegment> SegmentReader::Next() {
  const FoldedPart* part = file_.folded.get();
  if (in_kept_ && part->kept.stored != nullptr) {
    if (auto segment = NextIn(part->kept)) {
      segment->offset = 0;
      return segment;
    }
  }
  SkipKept();
  if (IsAllFolded(file_)) return std::nullopt;
  auto segment = NextOpen();
  if (!segment) segment = NextIn(file_);
  if (segment && part != nullptr) segment->not_before = part->not_before;
  return segment;
}

}  // namespace gputrace
