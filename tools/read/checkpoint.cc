#include "tools/read/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>

#include "spdlog/fmt/fmt.h"
#include "tools/read/segment_reader.h"
#include "trace_format/decoder.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using format::FileHeader;
using format::Remainder;
using Bytes = std::shared_ptr<const std::string>;

// The segments in a part of a checkpoint, as if they followed a header.
class Slice : public StoredBytes {
 public:
  Slice(Bytes bytes, uint64_t offset, uint64_t size)
      : bytes_(std::move(bytes)),
        part_(std::string_view(*bytes_).substr(std::min(offset, bytes_->size()), size)) {}

  std::string Read(uint64_t offset, size_t size) const override {
    if (offset < sizeof(FileHeader) || offset - sizeof(FileHeader) > part_.size()) return {};
    return std::string(part_.substr(offset - sizeof(FileHeader), size));
  }
  uint64_t SkipHole(uint64_t offset) const override { return offset; }

 private:
  Bytes bytes_;
  std::string_view part_;
};

TraceFile SliceOf(const Bytes& bytes, uint64_t offset, uint64_t size) {
  TraceFile file = {.stored = std::make_shared<Slice>(bytes, offset, size)};
  file.header.end = sizeof(FileHeader) + size;
  return file;
}

std::optional<FileHeader> HeaderIn(std::string_view bytes) {
  FileHeader header;
  if (bytes.size() < sizeof header) return std::nullopt;
  memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  return header.checksum == header.ExpectedChecksum() ? std::optional(header) : std::nullopt;
}

// In one go, since the next fold puts another file under the same name.
Bytes ReadAll(const TraceFile& file) {
  constexpr size_t kStep = 1 << 20;
  const TraceBytes source(file);
  std::string bytes;
  for (size_t size = 0; size == bytes.size() && size < kLargestCheckpoint; size += kStep) {
    const std::string step = source.Read(size, kStep);
    // No segment has this much unused room, and a sparse file can be of any length.
    if (step.size() == kStep && step.find_first_not_of('\0') == std::string::npos) break;
    bytes += step;
  }
  return std::make_shared<const std::string>(std::move(bytes));
}

bool IsCheckpoint(const TraceFile& file) {
  return file.header.writer == format::Writer::kCheckpoint;
}

std::shared_ptr<FoldedPart> PartOf(const format::FoldedFile& record, const Bytes& bytes,
                                   const FileHeader& checkpoint) {
  auto part = std::make_shared<FoldedPart>(
      FoldedPart{.kept = SliceOf(bytes, checkpoint.end + record.offset, record.size),
                 .remainder = record.remainder,
                 .from = {.resume = record.resume},
                 .not_before = checkpoint.start_time + 2,
                 .damaged_bytes = record.damaged_bytes,
                 .torn_bytes = record.torn_bytes,
                 .in_state = checkpoint.version > 1});
  if (part->in_state) part->kept = {};
  std::string_view open = record.open.bytes;
  for (uint64_t offset = 0, folded = 0;
       format::TakeVarint(open, offset) && format::TakeVarint(open, folded);) {
    part->from.open[offset] = folded;
  }
  return part;
}

// Appends the files that the checkpoint lists, and returns whether the list is whole.
bool ReadList(TraceFile& checkpoint, std::vector<TraceFile>& listed) {
  const Bytes bytes = ReadAll(checkpoint);
  const auto header = HeaderIn(*bytes);
  if (!header || header->end < sizeof(FileHeader)) return false;
  checkpoint.header = *header;
  const TraceFile own = SliceOf(bytes, sizeof(FileHeader), header->end - sizeof(FileHeader));
  FoldedPart part = {own, Remainder::kNone};
  SegmentReader reader(own);
  while (const auto segment = reader.Next()) {
    for (format::Decoder decoder(segment->records, segment->start_time); decoder.Next();) {
      decoder.Visit([&]<typename Record>(const Record& record) {
        if constexpr (std::is_same_v<Record, format::FoldedFile>) {
          const auto theirs = HeaderIn(record.header.bytes);
          if (!theirs) return;
          format::FileName name;
          format::AppendTraceName(name, *theirs);
          listed.push_back({.path = checkpoint.path.parent_path() / name.view(),
                            .header = *theirs,
                            .folded = PartOf(record, bytes, *header)});
        } else if constexpr (std::is_same_v<Record, format::FoldedState>) {
          part.state += record.piece.bytes;
        }
      });
    }
  }
  const bool whole = reader.damage().damaged_bytes + reader.damage().torn_bytes == 0;
  if (!whole) part.state.clear();
  checkpoint.folded = std::make_shared<FoldedPart>(std::move(part));
  return whole;
}

// A file that was still being made during a fold goes on from the state too, which has its parent.
void DeferLateFiles(const FileHeader& checkpoint, std::vector<TraceFile>& files) {
  constexpr uint64_t kLongestStart = 5'000'000'000;
  const auto boot = [](const TraceFile& file) { return file.header.boot; };
  for (TraceFile& file : std::ranges::equal_range(files, checkpoint.boot, {}, boot)) {
    if (file.folded == nullptr && checkpoint.start_time - file.header.start_time < kLongestStart &&
        PlaceOf(file.header) == PlaceOf(checkpoint)) {
      file.folded =
          std::make_shared<FoldedPart>(FoldedPart{.not_before = checkpoint.start_time + 2});
    }
  }
}

// Two copies of a run may have been folded up to different times.
void KeepLatestCheckpoints(std::vector<TraceFile>& files) {
  std::map<std::string, std::pair<uint64_t, std::filesystem::path>> latest;
  for (const TraceFile& file : files) {
    if (!IsCheckpoint(file)) continue;
    auto& known = latest[PlaceOf(file.header)];
    known = std::max(known, {file.header.start_time, file.path});
  }
  std::erase_if(files, [&](const TraceFile& file) {
    return IsCheckpoint(file) && latest[PlaceOf(file.header)].second != file.path;
  });
}

}  // namespace

std::string PlaceOf(const FileHeader& header) {
  format::FileName place;
  format::AppendPlace(place, header);
  return std::string(place.view());
}

Unfolded Unfold(Trace& trace) {
  Unfolded result;
  KeepLatestCheckpoints(trace.files);
  std::vector<TraceFile> listed;
  for (TraceFile& file : trace.files) {
    if (!IsCheckpoint(file) || ReadList(file, listed)) continue;
    result.sound = false;
    trace.gaps.push_back(fmt::format("{} is damaged, so some folded processes may be missing.",
                                     file.path.filename().string()));
  }
  std::map<FileIdentity, TraceFile> folded;
  for (TraceFile& file : listed) folded.emplace(IdentityOf(file.header), std::move(file));

  std::set<FileIdentity> found;
  std::vector<TraceFile> files;
  for (TraceFile& file : trace.files) {
    const auto part = folded.find(IdentityOf(file.header));
    if (part != folded.end()) {
      file.folded = part->second.folded;
      found.insert(part->first);
    } else if (file.header.reclaimed != 0) {
      trace.gaps.push_back(
          fmt::format("The beginning of {} was folded into a checkpoint, which is not with it.",
                      file.path.filename().string()));
    }
    const bool dropped = file.folded && file.folded->remainder == Remainder::kDropped;
    (dropped ? result.dropped : files).push_back(std::move(file));
  }
  for (auto& [identity, file] : folded) {
    if (!found.contains(identity) && file.folded->remainder != Remainder::kDropped)
      files.push_back(std::move(file));
  }
  std::ranges::stable_sort(files, {},
                           [](const TraceFile& file) { return IdentityOf(file.header); });
  for (const TraceFile& file : files) {
    if (file.folded && !file.folded->state.empty()) DeferLateFiles(file.header, files);
  }
  trace.files = std::move(files);
  return result;
}

std::set<uint64_t> CheckpointsOf(const Trace& trace) {
  std::set<uint64_t> checksums;
  for (const TraceFile& file : trace.files) {
    if (IsCheckpoint(file)) checksums.insert(file.header.checksum);
  }
  return checksums;
}

std::optional<Trace> ReopenIfFolded(const Trace& trace) {
  auto again = OpenTrace(trace.names, trace.host);
  if (!again.ok() || trace.names.empty() || CheckpointsOf(*again) == CheckpointsOf(trace))
    return std::nullopt;
  return *std::move(again);
}

}  // namespace gputrace
