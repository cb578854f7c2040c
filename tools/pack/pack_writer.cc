#include "tools/pack/pack_writer.h"

#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <span>

#include "spdlog/fmt/fmt.h"
#include "tools/pack/collect_names.h"
#include "tools/read/bytes_read.h"
#include "tools/read/masking.h"
#include "tools/read/pack_columns.h"
#include "tools/read/pack_layout.h"
#include "tools/read/pack_summary.h"
#include "tools/replay/summaries.h"
#include "trace_format/spool.h"

namespace gputrace::pack {
namespace {

// Many steps of a large model, so that all but the first cost only their timing.
constexpr size_t kChunkSize = 1 << 20;
constexpr int kLevel = 7;
// No report has room for more of a function's name or of a line.
constexpr size_t kMaxTextSize = 16 << 10;

std::string_view Bounded(std::string_view text) { return text.substr(0, kMaxTextSize); }

class Writer {
 public:
  explicit Writer(const File& out) : out_(out) {
    ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_compressionLevel, kLevel);
  }

  const absl::Status& status() const { return status_; }
  uint64_t size() const { return size_; }

  void Append(std::string_view bytes) {
    if (status_.ok() && !out_.Write(size_, bytes)) {
      status_ = absl::UnavailableError(std::strerror(errno));
    }
    size_ += bytes.size();
  }

  std::string ChunkOf(ChunkHeader header, std::span<const std::string> parts) {
    const std::string frame = Compress(parts);
    header.sum = format::Checksum(frame.data(), frame.size());
    header.stored = static_cast<uint32_t>(frame.size());
    header.check = header.ExpectedCheck();
    return std::string(BytesOf(header)) + frame;
  }

  void Add(const ChunkHeader& header, std::span<const std::string> parts) {
    Append(ChunkOf(header, parts));
  }

  void Add(const ChunkHeader& header, const std::string& payload) {
    Add(header, std::span(&payload, 1));
  }

  // Returns how many of the file's bytes it took.
  uint64_t AddFile(uint32_t number, const TraceFile& file) {
    // That of a salvaged file was made up without a checksum.
    format::FileHeader header = file.header;
    header.checksum = header.ExpectedChecksum();
    std::string payload;
    PutText(payload, file.path.filename().native());
    PutNumber(payload, !file.running ? 0 : *file.running ? 1 : 2);
    PutText(payload, BytesOf(header));
    Add({.kind = Kind::kFile, .file = number}, payload);

    const TraceBytes bytes(file);
    // A checkpoint goes on past its `end`.
    const bool whole = file.path.native().ends_with(format::kCheckpointEnding);
    SegmentCopier copier(bytes, sizeof header, whole ? INT64_MAX : header.end);
    Columns columns;
    uint64_t start = sizeof header;
    uint64_t taken = sizeof header;
    const auto continue_at = [&](uint64_t offset) {
      const auto size = static_cast<uint32_t>(columns.size());
      if (size > 0)
        Add({.kind = Kind::kData, .file = number, .size = size, .offset = start}, columns.Take());
      start = offset;
    };
    for (auto piece = copier.Next(); piece && status_.ok(); piece = copier.Next()) {
      if (piece->offset != start + columns.size() || columns.size() >= kChunkSize) {
        continue_at(piece->offset);
      }
      MaskInPlace(*piece);
      columns.Add(*piece);
      taken += piece->bytes.size();
      trace_bytes_read += piece->bytes.size();
    }
    const bool ends_in_hole = start + columns.size() < copier.offset();
    continue_at(copier.offset());
    if (ends_in_hole) Add({.kind = Kind::kData, .file = number, .offset = start}, columns.Take());
    return taken;
  }

  void AddLibrary(const std::pair<std::string, std::string>& id, const SavedLibrary& library) {
    std::string start;
    for (const std::string& text : {id.first, id.second, library.version, library.problem}) {
      PutText(start, text);
    }
    std::string payload = start;
    for (const auto& [address, frames] : library.symbols) {
      if (payload.size() > kChunkSize) {
        Add({.kind = Kind::kLibrary}, payload);
        payload.resize(start.size());
      }
      PutNumber(payload, address);
      PutNumber(payload, frames.size());
      for (const NativeSymbol& frame : frames) {
        PutText(payload, Bounded(frame.function));
        PutText(payload, frame.file);
        PutNumber(payload, frame.line);
      }
    }
    Add({.kind = Kind::kLibrary}, payload);
  }

  void AddLines(const SavedNames& names) {
    for (auto line = names.lines.begin(); line != names.lines.end();) {
      const std::string& file = line->first.first;
      std::string payload;
      PutText(payload, file);
      do {
        PutNumber(payload, line->first.second);
        PutText(payload, Bounded(line->second));
      } while (++line != names.lines.end() && line->first.first == file &&
               payload.size() < kChunkSize);
      Add({.kind = Kind::kLines}, payload);
    }
    for (const auto& [file, reason] : names.withheld) {
      std::string payload;
      PutText(payload, file);
      PutNumber(payload, static_cast<uint64_t>(reason));
      Add({.kind = Kind::kWithheld}, payload);
    }
  }

  // Summaries follow the end, where a reader that knows none does not spend memory on them.
  void KeepSummary(uint32_t file, std::string_view summary) {
    for (size_t at = 0; at < summary.size(); at += kMaxDataSize) {
      const std::string piece(summary.substr(at, kMaxDataSize));
      summaries_ += ChunkOf({.kind = Kind::kSummary, .file = file}, std::span(&piece, 1));
    }
  }

  void End() {
    Add({.kind = Kind::kEnd}, std::string());
    Append(summaries_);
  }

 private:
  // One frame, in which each part starts a block, and so has code tables of its own.
  std::string Compress(std::span<const std::string> parts) {
    size_t size = 0;
    size_t room = 0;
    for (const std::string& part : parts) {
      size += part.size();
      room += ZSTD_compressBound(part.size());
    }
    std::string frame(room, '\0');
    ZSTD_outBuffer out = {frame.data(), frame.size(), 0};
    ZSTD_CCtx_setPledgedSrcSize(zstd_.get(), size);
    for (const std::string& part : parts) {
      ZSTD_inBuffer in = {part.data(), part.size(), 0};
      const size_t left = ZSTD_compressStream2(zstd_.get(), &out, &in,
                                               &part == &parts.back() ? ZSTD_e_end : ZSTD_e_flush);
      if (left != 0)
        status_.Update(absl::InternalError(fmt::format("zstd: {}", ZSTD_getErrorName(left))));
    }
    frame.resize(out.pos);
    return frame;
  }

  const File& out_;
  std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> zstd_{ZSTD_createCCtx(), ZSTD_freeCCtx};
  uint64_t size_ = 0;
  std::string summaries_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Packed> WritePack(const Trace& trace, std::string_view run, const File& out,
                                 const std::filesystem::path& path, std::vector<File> locks) {
  PackHeader header = {.files = static_cast<uint32_t>(trace.files.size()),
                       .run = format::Checksum(run.data(), run.size())};
  for (const TraceFile& file : trace.files) {
    header.wall_time = std::max(header.wall_time, file.header.wall_time);
  }
  header.checksum = header.ExpectedChecksum();
  Writer writer(out);
  writer.Append(BytesOf(header));
  for (const std::string& gap : trace.gaps) {
    std::string payload;
    PutText(payload, gap);
    writer.Add({.kind = Kind::kGap}, payload);
  }
  Packed packed;
  for (uint32_t number = 0; number < header.files; ++number) {
    packed.trace_size += writer.AddFile(number, trace.files[number]);
  }
  locks.clear();
  if (!writer.status().ok()) return writer.status();

  // Summaries and names are of just the records that were taken, as they were masked, even if the
  // job has gone on since.
  const Trace taken = OpenTrace({path}).value_or(Trace());
  std::map<uint64_t, uint32_t> first_files;  // By boot.
  for (uint32_t number = 0; number < header.files; ++number)
    first_files.try_emplace(trace.files[number].header.boot, number);
  const Ledger ledger = SummarizeRanks(taken, [&](HostFiles files, const std::string& state) {
    writer.KeepSummary(first_files[files[0].header.boot], Labelled(state, files));
  });
  const SavedNames names = CollectNames(ledger, trace.saved_names.get());
  for (const auto& [id, library] : names.libraries) {
    writer.AddLibrary(id, library);
    if (library.problem.empty()) continue;
    packed.unnamed.push_back(
        fmt::format("{} {}, so its frames have no names.", id.first, library.problem));
  }
  writer.AddLines(names);
  writer.End();
  if (!writer.status().ok()) return writer.status();
  packed.size = writer.size();
  return packed;
}

}  // namespace gputrace::pack
