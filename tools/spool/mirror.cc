#include "tools/spool/mirror.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "tools/system/proc.h"
#include "trace_format/spool.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;
using format::SegmentHeader;

constexpr size_t kWriteSize = 1 << 20;
constexpr int kCreate = O_WRONLY | O_CREAT | O_NOFOLLOW;

fs::path Temporary(const fs::path& path) { return path.string() + ".tmp"; }

// Some FUSE file systems cannot sync, and write through instead.
int Sync(const File& file) {
  return fdatasync(file.fd()) == 0 || errno == ENOSYS || errno == EINVAL ? 0 : errno;
}

}  // namespace

Mirror::Mirror(fs::path spool, fs::path run, const std::string& place)
    : spool_(std::move(spool)),
      run_(std::move(run)),
      checkpoint_name_(place + std::string(format::kCheckpointEnding)) {}

Mirror::Stamp Mirror::StampOf(const fs::path& path) {
  struct stat status = {};
  stat(path.c_str(), &status);
  return {status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

// A fold names its checkpoint before it frees anything. So if this is false, every hole seen so far
// is covered by the checkpoint that the copy has.
bool Mirror::Refolded() const { return StampOf(spool_ / checkpoint_name_) != checkpoint_; }

int Mirror::Write(const File& out, uint64_t offset, std::string_view bytes) {
  if (!out.Write(offset, bytes)) return errno;
  ++progress_;
  return 0;
}

int Mirror::CopyCheckpoint() {
  const Stamp stamp = StampOf(spool_ / checkpoint_name_);
  if (stamp == checkpoint_) return 0;
  const File in(spool_ / checkpoint_name_);
  if (!in.ok()) return errno;
  const fs::path target = run_ / checkpoint_name_;
  const File out(Temporary(target), kCreate | O_TRUNC);
  if (!out.ok()) return errno;
  for (uint64_t offset = 0;; offset += kWriteSize) {
    const std::string bytes = in.Read(offset, kWriteSize);
    if (const int error = Write(out, offset, bytes)) return error;
    if (bytes.size() < kWriteSize) break;
  }
  if (const int error = Sync(out)) return error;
  if (rename(Temporary(target).c_str(), target.c_str()) != 0) return errno;
  checkpoint_ = stamp;
  const auto header = ParseHeader(in.Read(0, sizeof(format::FileHeader)));
  if (header.ok()) folded_until_ = header->start_time + 1;
  return 0;
}

// Records go first, then the segment headers that count them, then the file's header. `copy`
// changes only when all of that has been written.
int Mirror::CopyRecords(const TraceFile& file, const fs::path& target, Copy& copy) {
  const TraceBytes in(file);
  Copy next = copy;
  next.header = BytesOf(file.header);
  std::vector<Piece> grown;
  for (const auto& [offset, segment] : copy.open) {
    const uint32_t committed = segment.committed;
    auto piece = CopySegment(in, offset);
    if (!piece || piece->segment->seal != 0) next.open.erase(offset);
    if (!piece || (piece->segment->seal == 0 && piece->segment->committed == committed)) continue;
    if (piece->segment->seal == 0) next.open[offset] = *piece->segment;
    const size_t from = std::min(sizeof(SegmentHeader) + committed, piece->bytes.size());
    piece->bytes = piece->bytes.substr(from, piece->segment->committed - committed);
    grown.push_back(*std::move(piece));
  }
  if (grown.empty() && next.header == copy.header) return 0;
  if (Refolded()) return EAGAIN;

  const File out(target, kCreate);
  if (!out.ok()) return errno;
  int error = 0;
  const auto put = [&](uint64_t offset, std::string_view bytes) {
    if (error == 0) error = Write(out, offset, bytes);
  };
  if (lseek(out.fd(), 0, SEEK_END) < static_cast<off_t>(sizeof file.header)) {
    format::FileHeader empty = file.header;
    empty.end = sizeof empty;
    put(0, BytesOf(empty));
  }
  for (const Piece& piece : grown) {
    put(piece.offset + sizeof(SegmentHeader) + copy.open[piece.offset].committed, piece.bytes);
  }
  SegmentCopier copier(in, copy.end, file.header.end);
  Piece batch = {copy.end};
  const auto continue_at = [&](uint64_t offset) {
    if (error == 0 && Refolded()) error = EAGAIN;
    put(batch.offset, batch.bytes);
    batch = {offset};
  };
  for (auto piece = copier.Next(); piece && error == 0; piece = copier.Next()) {
    if (piece->offset != batch.offset + batch.bytes.size() || batch.bytes.size() >= kWriteSize) {
      continue_at(piece->offset);
    }
    batch.bytes += piece->bytes;
    if (!piece->segment) continue;
    next.last_start = piece->segment->start_time;
    if (piece->segment->seal == 0) next.open[piece->offset] = *piece->segment;
  }
  next.end = copier.offset();
  const bool ends_in_hole = batch.offset + batch.bytes.size() < next.end;
  continue_at(next.end);
  if (ends_in_hole) put(next.end - 1, std::string(1, '\0'));
  if (error == 0) error = Sync(out);
  for (const Piece& piece : grown) put(piece.offset, BytesOf(*piece.segment));
  put(0, next.header);
  if (error == 0) error = Sync(out);
  if (error == 0) copy = std::move(next);
  return error;
}

// Where holes cannot be punched, as on NFS before 4.2, a copy that is mostly dead is written anew.
int Mirror::FreeHoles(const TraceFile& file, Copy& copy) {
  const File in(file.path);
  std::vector<Range> holes;
  uint64_t total = 0;
  for (uint64_t offset = 0; offset < copy.end;) {
    const auto start = static_cast<uint64_t>(lseek(in.fd(), static_cast<off_t>(offset), SEEK_HOLE));
    offset = std::min(start < copy.end ? in.SkipHole(start) : start, copy.end);
    if (offset <= start) break;
    // A compressing file system shows the room that is left in a segment as a hole.
    const bool in_use = std::ranges::any_of(copy.open, [&](const auto& open) {
      return open.first < offset && start < open.first + open.second.size;
    });
    if (!in_use) total += holes.emplace_back(start, offset - start).second;
  }
  if (holes == copy.holes) return 0;
  // A reader must learn from the header that they are not damage.
  const auto header = ReadHeader(file.path);
  if (!header.ok()) return 0;
  const TraceFile now = {file.path, *header};
  const fs::path target = run_ / file.path.filename();
  if (const int error = CopyRecords(now, target, copy)) return error;
  if (Refolded()) return EAGAIN;

  const File out(target, O_WRONLY | O_NOFOLLOW);
  const bool punched = std::ranges::all_of(holes, [&](const Range& hole) {
    return std::ranges::binary_search(copy.holes, hole) ||
           fallocate(out.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(hole.first), static_cast<off_t>(hole.second)) == 0;
  });
  if (!punched && total - std::min(total, copy.unfreed_from) > copy.end - total) {
    Copy fresh = {.unfreed_from = total};
    unlink(Temporary(target).c_str());
    if (const int error = CopyRecords(now, Temporary(target), fresh)) return error;
    if (rename(Temporary(target).c_str(), target.c_str()) != 0) return errno;
    copy = std::move(fresh);
  }
  copy.holes = std::move(holes);
  return 0;
}

int Mirror::CopyFile(const std::string& name, Copy& copy) {
  const fs::path path = spool_ / name;
  const Stamp stamp = StampOf(path);
  if (copy.settled == stamp) return 0;
  copy.settled.reset();
  auto header = ReadHeader(path);
  const bool ended = header.ok() && IsRunning(*header) == false;
  if (ended) header = ReadHeader(path);
  if (!header.ok()) return 0;  // It is only being created, or has just been folded away.
  const TraceFile file = {path, *header};
  if (const int error = CopyRecords(file, run_ / name, copy)) return error;
  if (const int error = checkpoint_ == Stamp() ? 0 : FreeHoles(file, copy)) return error;
  if (ended) copy.settled = stamp;
  return 0;
}

int Mirror::Update() {
  std::set<std::string> names;
  ForEachEntry(spool_, [&](const fs::path& path) {
    if (path.extension() == format::kTraceSuffix) names.insert(path.filename());
  });
  names.erase(checkpoint_name_);
  if (const int error = CopyCheckpoint()) return error;
  int first_error = 0;
  for (const std::string& name : names) {
    const int error = CopyFile(name, copies_[name]);
    if (error == EAGAIN) return error;
    if (first_error == 0) first_error = error;
  }
  if (Refolded()) return EAGAIN;
  // Only a fold deletes from the copy: a spool that a /tmp cleaner empties takes nothing with it.
  std::erase_if(copies_, [&](const auto& entry) {
    if (names.contains(entry.first) || entry.second.last_start >= folded_until_) return false;
    unlink((run_ / entry.first).c_str());
    return true;
  });
  return first_error;
}

std::set<std::string> Mirror::Settled() const {
  std::set<std::string> names;
  for (const auto& [name, copy] : copies_) {
    if (copy.settled) names.insert(name);
  }
  return names;
}

}  // namespace gputrace
