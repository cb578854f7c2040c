#include "tests/fuzz/inputs.h"

#include <zstd.h>

#include <cstdlib>
#include <fstream>

#include "tools/read/packed_file.h"
#include "tools/system/file.h"
#include "trace_format/names.h"

namespace gputrace::fuzz {
namespace {

namespace fs = std::filesystem;
using format::FileHeader;
using format::SegmentHeader;

// A part whose checksum has this low byte is written as it is, which is how damage gets tried.
constexpr uint8_t kAsItIs = 0xda;

bool IsLeftAlone(uint64_t checksum) { return static_cast<uint8_t>(checksum) == kAsItIs; }

template <typename Header>
Header TakeHeader(std::string_view& bytes) {
  Header header;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&header), sizeof header));
  return header;
}

std::string Contents(const fs::path& path) { return File(path).Read(0, file_size(path)); }

// A segment keeps its size where it can, since a checkpoint names segments by their offsets.
std::string MendSegment(std::string_view part) {
  std::string_view records = part;
  auto header = TakeHeader<SegmentHeader>(records);
  if (IsLeftAlone(header.check)) return std::string(part);
  header.size =
      format::AlignUp(std::max<uint64_t>(header.size % (128 << 10), sizeof header + records.size()),
                      format::kSegmentAlignment);
  header.committed = records.size();
  header.check = header.ExpectedCheck();
  if (header.seal != 0) header.seal = format::Checksum(records.data(), records.size());
  std::string segment = std::string(BytesOf(header)).append(records);
  segment.resize(header.size);
  return segment;
}

std::string Compress(std::string_view payload) {
  std::string frame(ZSTD_compressBound(payload.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), payload.data(), payload.size(), 1));
  return frame;
}

}  // namespace

std::vector<std::string_view> SplitAt(std::string_view input, std::string_view magic) {
  std::vector<std::string_view> parts;
  for (size_t at = input.find(magic); at != std::string_view::npos;) {
    const size_t next = input.find(magic, at + magic.size());
    parts.push_back(input.substr(at, next - at));
    at = next;
  }
  return parts;
}

const fs::path& EmptyFolder() {
  static const struct Folder {
    ~Folder() { fs::remove_all(path); }
    fs::path path = fs::temp_directory_path() / ("gputrace-fuzz-" + std::to_string(getpid()));
  } folder;
  fs::remove_all(folder.path);
  if (!fs::create_directory(folder.path)) std::abort();
  return folder.path;
}

std::string InputOfRun(const fs::path& run) {
  std::string input;
  ForEachEntry(run, [&](const fs::path& path) {
    if (path.extension() != format::kTraceSuffix) return;
    const std::string file = Contents(path);
    input += file.substr(0, sizeof(FileHeader));
    for (std::string_view part : SplitAt(file, BytesOf(format::kSegmentMagic))) {
      const auto header = TakeHeader<SegmentHeader>(part);
      input.append(BytesOf(header)).append(part.substr(0, header.committed));
    }
  });
  return input;
}

void WriteRun(std::string_view input, const fs::path& run) {
  // The magic is also the start of every setting's name, where an underscore follows it.
  std::vector<std::string_view> parts;
  for (const std::string_view part : SplitAt(input, BytesOf(format::kFileMagic))) {
    if (!parts.empty() && part.substr(sizeof format::kFileMagic).starts_with('_')) {
      parts.back() = {parts.back().begin(), part.end()};
    } else {
      parts.push_back(part);
    }
  }
  for (std::string_view part : parts) {
    auto header = TakeHeader<FileHeader>(part);
    if (!IsLeftAlone(header.checksum)) header.checksum = header.ExpectedChecksum();
    format::FileName name;
    format::AppendTraceName(name, header);
    std::ofstream file(run / name.view());
    file << BytesOf(header);
    for (const auto segment : SplitAt(part, BytesOf(format::kSegmentMagic)))
      file << MendSegment(segment);
  }
}

std::string InputOfPack(const fs::path& pack) {
  const std::string file = Contents(pack);
  std::string input = file.substr(0, sizeof(pack::PackHeader));
  for (std::string_view part : SplitAt(file, BytesOf(pack::kChunkMagic))) {
    const auto header = TakeHeader<pack::ChunkHeader>(part);
    input.append(BytesOf(header)).append(pack::Decompress(part).value_or(""));
  }
  return input;
}

void WritePack(std::string_view input, const fs::path& pack) {
  auto header = TakeHeader<pack::PackHeader>(input);
  if (!IsLeftAlone(header.checksum)) header.checksum = header.ExpectedChecksum();
  std::ofstream file(pack);
  file << BytesOf(header);
  for (std::string_view part : SplitAt(input, BytesOf(pack::kChunkMagic))) {
    auto chunk = TakeHeader<pack::ChunkHeader>(part);
    const std::string frame = IsLeftAlone(chunk.sum) ? std::string(part) : Compress(part);
    if (!IsLeftAlone(chunk.check)) {
      chunk.stored = frame.size();
      chunk.sum = format::Checksum(frame.data(), frame.size());
      chunk.check = chunk.ExpectedCheck();
    }
    file << BytesOf(chunk) << frame;
  }
}

}  // namespace gputrace::fuzz
