#include "tools/read/packed_file.h"

#include <zstd.h>

#include <algorithm>
#include <atomic>
#include <list>

#include "tools/read/checkpoint.h"
#include "tools/read/pack_columns.h"

namespace gputrace::pack {
namespace {

// Files are read from front to back, so each keeps one chunk. This is room for the chunks of 64
// busy processes; with more on one host, some are decompressed several times.
constexpr size_t kCacheSize = 72 << 20;
constexpr size_t kCachedFiles = 512;
constexpr uint64_t kMaxFileSize = uint64_t{1} << 60;

struct Cached {
  uint64_t file = 0;
  uint64_t at = 0;
  std::string bytes;
};

std::atomic<uint64_t> last_id;
thread_local std::list<Cached> cache;  // The last to be used comes first.
thread_local size_t cached_size = 0;

void Forget(std::list<Cached>::iterator entry) {
  cached_size -= entry->bytes.size();
  cache.erase(entry);
}

// Copies the part of `bytes`, which lie at `from`, that falls within `out`, which lies at `to`.
void Overlay(std::string_view bytes, uint64_t from, std::string& out, uint64_t to) {
  const uint64_t start = std::max(from, to);
  const uint64_t end = std::min(from + bytes.size(), to + out.size());
  if (start < end) bytes.copy(&out[start - to], end - start, start - from);
}

}  // namespace

std::optional<std::string> ReadFrame(const File& pack, const Chunk& chunk) {
  std::string frame = pack.Read(chunk.at, chunk.header.stored);
  if (format::Checksum(frame.data(), frame.size()) != chunk.header.sum) return std::nullopt;
  return frame;
}

std::optional<std::string> Decompress(std::string_view frame) {
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > kMaxPayloadSize) return std::nullopt;
  std::string payload(size, '\0');
  if (ZSTD_decompress(payload.data(), size, frame.data(), frame.size()) != size)
    return std::nullopt;
  return payload;
}

PackedFile::PackedFile(std::filesystem::path pack, const format::FileHeader& header)
    : pack_(std::move(pack)), header_(header), id_(++last_id) {}

bool PackedFile::Add(const Chunk& chunk) {
  const ChunkHeader& header = chunk.header;
  if (header.offset < size_ || header.offset > kMaxFileSize || header.size > kMaxDataSize) {
    return false;
  }
  size_ = header.offset + header.size;
  if (header.size > 0) chunks_.push_back(chunk);
  return true;
}

std::string PackedFile::ReadSummary() const {
  std::string summary;
  for (const Chunk& chunk : summary_) {
    auto piece = ReadFrame(File(pack_), chunk);
    if (piece) piece = Decompress(*piece);
    if (!piece || summary.size() + piece->size() > kLargestCheckpoint) return {};
    summary += *piece;
  }
  return summary;
}

std::vector<Chunk>::const_iterator PackedFile::FirstPast(uint64_t offset) const {
  return std::upper_bound(
      chunks_.begin(), chunks_.end(), offset,
      [](uint64_t at, const Chunk& chunk) { return at < chunk.header.offset + chunk.header.size; });
}

// Empty if the chunk cannot be read, which then shows as damage in the file.
const std::string& PackedFile::BytesOf(const Chunk& chunk) const {
  const auto own = std::ranges::find(cache, id_, &Cached::file);
  if (own != cache.end() && own->at == chunk.at) {
    cache.splice(cache.begin(), cache, own);
    return own->bytes;
  }
  if (own != cache.end()) Forget(own);
  while (cached_size + chunk.header.size > kCacheSize || cache.size() >= kCachedFiles) {
    Forget(std::prev(cache.end()));
  }
  auto bytes = ReadFrame(File(pack_), chunk);
  if (bytes) bytes = Decompress(*bytes);
  if (bytes) bytes = JoinColumns(*bytes, chunk.header.size);
  cache.push_front({id_, chunk.at, std::move(bytes).value_or("")});
  cached_size += cache.front().bytes.size();
  return cache.front().bytes;
}

std::string PackedFile::Read(uint64_t offset, size_t size) const {
  std::string bytes(std::min(size, size_ - std::min(size_, offset)), '\0');
  Overlay({reinterpret_cast<const char*>(&header_), sizeof header_}, 0, bytes, offset);
  for (auto chunk = FirstPast(offset);
       chunk != chunks_.end() && chunk->header.offset < offset + bytes.size(); ++chunk) {
    Overlay(BytesOf(*chunk), chunk->header.offset, bytes, offset);
  }
  return bytes;
}

uint64_t PackedFile::SkipHole(uint64_t offset) const {
  if (offset < sizeof header_) return offset;
  const auto chunk = FirstPast(offset);
  return std::max(offset, chunk != chunks_.end() ? chunk->header.offset : size_);
}

}  // namespace gputrace::pack
