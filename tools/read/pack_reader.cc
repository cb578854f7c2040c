#include "tools/read/pack_reader.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/ledger/saved_names.h"
#include "tools/read/packed_file.h"

namespace gputrace::pack {
namespace {

namespace fs = std::filesystem;

constexpr size_t kChunkSearchSize = 64 << 10;
// All but the trace's own bytes stays in memory. A PyTorch job's names take a few mebibytes.
constexpr uint64_t kRoomForNames = 64 << 20;
// About what one more frame, line or gap takes there, however short it is in the pack.
constexpr uint64_t kEntrySize = 128;

std::optional<ChunkHeader> ChunkHeaderIn(std::string_view bytes) {
  ChunkHeader header;
  memcpy(&header, bytes.data(), sizeof header);
  const bool valid = header.magic == kChunkMagic && header.check == header.ExpectedCheck() &&
                     header.stored <= 2 * kMaxPayloadSize;
  return valid ? std::optional(header) : std::nullopt;
}

class Reader {
 public:
  Reader(const fs::path& path, SavedNames& names) : path_(path), pack_(path), names_(names) {}

  void Run() {
    while (const auto chunk = NextChunk()) {
      offset_ = chunk->at + chunk->header.stored;
      if (const auto frame = ReadFrame(pack_, *chunk)) {
        damaged_ |= !Take(*chunk, *frame);
      } else {
        damaged_ |= !pack_.Read(offset_ - 1, 1).empty();
      }
      if (ended_) break;
    }
    if (ended_ && !damaged_) FindSummaries();
  }

  bool damaged() const { return damaged_; }
  bool ended() const { return ended_; }
  std::vector<TraceFile>& files() { return files_; }
  const std::vector<std::string>& gaps() const { return gaps_; }

  // Where the first file that needs a newer gputrace says so.
  const absl::Status& newer() const { return newer_; }

 private:
  std::optional<Chunk> NextChunk() {
    for (size_t size = sizeof(ChunkHeader);; size = kChunkSearchSize) {
      const std::string bytes = pack_.Read(offset_, size);
      if (bytes.size() < sizeof(ChunkHeader)) return std::nullopt;
      for (size_t at = 0; at + sizeof(ChunkHeader) <= bytes.size(); ++at, ++offset_) {
        if (const auto header = ChunkHeaderIn(std::string_view(bytes).substr(at))) {
          return Chunk{*header, offset_ + sizeof *header};
        }
        damaged_ = true;
      }
    }
  }

  // The records say the same, so no fault from here on is damage.
  void FindSummaries() {
    for (;;) {
      const std::string bytes = pack_.Read(offset_, sizeof(ChunkHeader));
      const auto header = bytes.size() == sizeof(ChunkHeader) ? ChunkHeaderIn(bytes) : std::nullopt;
      if (!header) return;
      const Chunk chunk = {*header, offset_ + sizeof *header};
      const auto file = contents_.find(header->file);
      if (header->kind == Kind::kSummary && file != contents_.end())
        file->second->AddToSummary(chunk);
      offset_ = chunk.at + header->stored;
    }
  }

  // Returns whether the chunk made sense. One of an unknown kind does.
  bool Take(const Chunk& chunk, const std::string& frame) {
    if (chunk.header.kind == Kind::kData) {
      const auto file = contents_.find(chunk.header.file);
      return file != contents_.end() && file->second->Add(chunk);
    }
    const auto bytes = room_ != 0 ? Decompress(frame) : std::nullopt;
    if (!bytes || !Spend(bytes->size() + kEntrySize)) return false;
    Payload payload(*bytes);
    if (chunk.header.kind == Kind::kFile) return TakeFile(chunk.header.file, payload);
    if (chunk.header.kind == Kind::kGap) gaps_.emplace_back(payload.Text());
    if (chunk.header.kind == Kind::kLibrary) TakeLibrary(payload);
    if (chunk.header.kind == Kind::kLines) TakeLines(payload);
    if (chunk.header.kind == Kind::kWithheld) TakeWithheld(payload);
    ended_ = chunk.header.kind == Kind::kEnd;
    return payload.ok() && room_ != 0;
  }

  bool Spend(uint64_t bytes) { return (room_ -= std::min(room_, bytes)) != 0; }

  bool TakeFile(uint32_t number, Payload& payload) {
    const fs::path name = fs::path(payload.Text()).filename();
    const uint64_t state = payload.Number();
    const auto header = ParseHeader(payload.Text());
    if (absl::IsUnimplemented(header.status())) newer_.Update(header.status());
    if (!header.ok() || contents_.contains(number)) return false;
    contents_[number] = std::make_shared<PackedFile>(path_, *header);
    files_.push_back({path_ / name, *header, contents_[number], true});
    if (state != 0) files_.back().running = state == 1;
    return true;
  }

  void TakeLibrary(Payload& payload) {
    const std::string path(payload.Text());
    SavedLibrary& library = names_.libraries[{path, std::string(payload.Text())}];
    for (std::string* field : {&library.version, &library.problem}) {
      const std::string_view text = payload.Text();
      if (field->empty()) *field = text;
    }
    while (payload.more() && room_ != 0) {
      const uint64_t address = payload.Number();
      std::vector<NativeSymbol> frames;
      for (uint64_t count = payload.Number(); count > 0 && payload.ok() && Spend(kEntrySize);
           --count) {
        frames.push_back({std::string(payload.Text()), std::string(payload.Text()),
                          static_cast<uint32_t>(payload.Number())});
      }
      if (payload.ok() && !frames.empty()) library.symbols.try_emplace(address, std::move(frames));
    }
  }

  void TakeLines(Payload& payload) {
    const std::string file(payload.Text());
    while (payload.more() && Spend(kEntrySize + file.size())) {
      std::string& line = names_.lines[{file, static_cast<uint32_t>(payload.Number())}];
      const std::string_view text = payload.Text();
      if (line.empty()) line = text;
    }
  }

  void TakeWithheld(Payload& payload) {
    const std::string file(payload.Text());
    const uint64_t reason = payload.Number();
    if (reason != 0 && reason <= static_cast<uint64_t>(Withheld::kUnreadable))
      names_.withheld.try_emplace(file, static_cast<Withheld>(reason));
  }

  const fs::path& path_;
  File pack_;
  SavedNames& names_;
  uint64_t offset_ = sizeof(PackHeader);
  uint64_t room_ = kRoomForNames;
  std::vector<TraceFile> files_;
  std::map<uint32_t, std::shared_ptr<PackedFile>> contents_;
  std::vector<std::string> gaps_;
  absl::Status newer_;
  bool damaged_ = false;
  bool ended_ = false;
};

}  // namespace

bool IsPack(const fs::path& path) {
  return path.extension() == kSuffix ||
         File(path).Read(0, kMagic.size()) == std::string_view(kMagic.data(), kMagic.size());
}

absl::StatusOr<PackHeader> ReadPackHeader(const fs::path& path) {
  const File file(path);
  if (!file.ok()) {
    return absl::PermissionDeniedError(fmt::format("cannot be read: {}", std::strerror(errno)));
  }
  PackHeader header = {.magic = {}, .version = 0};
  const std::string bytes = file.Read(0, sizeof header);
  memcpy(static_cast<void*>(&header), bytes.data(), bytes.size());
  if (bytes.empty()) return absl::InvalidArgumentError("is empty");
  if (header.magic != kMagic) return absl::InvalidArgumentError("is not a gputrace pack");
  if (header.version > kVersion) {
    return absl::UnimplementedError(
        fmt::format("was packed by a newer gputrace (pack format {}, and this one reads up to {}); "
                    "upgrade to read it",
                    header.version, kVersion));
  }
  if (bytes.size() < sizeof header || header.checksum != header.ExpectedChecksum()) {
    return absl::DataLossError("has a damaged header");
  }
  return header;
}

absl::Status ReadPack(const fs::path& path, Trace& trace) {
  const auto header = ReadPackHeader(path);
  // The chunks stand without it.
  if (!header.ok() && !absl::IsDataLoss(header.status())) return header.status();
  if (!trace.saved_names) trace.saved_names = std::make_shared<SavedNames>();
  Reader reader(path, *trace.saved_names);
  reader.Run();
  if (!reader.newer().ok()) return reader.newer();
  const bool damaged = reader.damaged() || !header.ok();
  const char* state = damaged ? "is damaged" : "is cut short";
  std::vector<TraceFile>& files = reader.files();
  if (damaged || !reader.ended()) {
    const auto of_process = [](const TraceFile& file) {
      return file.header.writer == format::Writer::kProcess;
    };
    if (std::ranges::none_of(files, of_process)) {
      return absl::DataLossError(fmt::format("{}, and none of its processes can be read", state));
    }
    const size_t lost =
        header.ok() ? header->files - std::min<size_t>(header->files, files.size()) : 0;
    trace.gaps.push_back(fmt::format(
        "{} {}, so {}records, names or source lines may be missing. Copy it or pack it again.",
        path.filename().string(), state,
        lost == 0 ? "" : fmt::format("it lacks {} of its {} files, and ", lost, header->files)));
    // A process whose `exit` was lost must not be taken for one that was killed.
    for (TraceFile& file : files) file.running.reset();
  }
  trace.files.insert(trace.files.end(), files.begin(), files.end());
  trace.gaps.insert(trace.gaps.end(), reader.gaps().begin(), reader.gaps().end());
  return absl::OkStatus();
}

}  // namespace gputrace::pack
