#include "tools/fold/fold.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/fold/forget.h"
#include "tools/fold/segment_packer.h"
#include "tools/ledger/history_coding.h"
#include "tools/read/segment_header.h"
#include "tools/system/file.h"
#include "tools/words/wording.h"
#include "trace_format/folders.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBlock = 512;

// A Python worker takes some 50 KiB, and a dead segment or socket 100 bytes, so each sort has about
// a fortieth of the budget.
Generosity GenerosityFor(uint64_t budget) {
  return {std::clamp<uint64_t>(budget >> 21, 4, 512), std::clamp<uint64_t>(budget >> 12, 0, 16384)};
}

// `files` are as HostReplay saved them, with the checkpoint last.
std::string CheckpointOf(std::span<const TraceFile> files) {
  constexpr size_t kPiece = 60 << 10;  // A record must fit in a segment.
  format::FileHeader header = files.back().header;
  SegmentPacker packer;
  for (const TraceFile& file : files.first(files.size() - 1)) {
    const FoldedPart& part = *file.folded;
    if (part.remainder == format::Remainder::kDropped && access(file.path.c_str(), F_OK) != 0)
      continue;
    HistoryWriter open(0);
    for (const auto& [offset, taken] : part.from.open) {
      open.Number(offset);
      open.Number(taken);
    }
    packer.Write(header.start_time, format::FoldedFile{{BytesOf(file.header)},
                                                       part.remainder,
                                                       0,
                                                       0,
                                                       part.from.resume,
                                                       {open.Take()},
                                                       part.damaged_bytes,
                                                       part.torn_bytes});
  }
  const std::string_view state = files.back().folded->state;
  for (size_t at = 0; at < state.size(); at += kPiece)
    packer.Write(header.start_time, format::FoldedState{{state.substr(at, kPiece)}});
  packer.Seal();
  const std::string segments = packer.TakeSealed();
  header.end = sizeof header + segments.size();
  return std::string(BytesOf(header)) + segments;
}

// The ranges of a file that the checkpoint makes useless.
std::vector<std::pair<uint64_t, uint64_t>> SpentRanges(const TraceFile& file) {
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  const TraceBytes bytes(file);
  uint64_t from = sizeof(format::FileHeader);
  for (const auto& [offset, taken] : file.folded->from.open) {
    ranges.emplace_back(from, offset);
    const auto segment = SegmentHeaderIn(bytes.Read(offset, sizeof(format::SegmentHeader)));
    from = offset + (segment ? segment->size : format::kMaxSegmentSize);
  }
  ranges.emplace_back(from, file.folded->from.resume);
  return ranges;
}

bool IsStillAt(const File& file, const fs::path& path) {
  struct stat opened = {};
  struct stat found = {};
  return fstat(file.fd(), &opened) == 0 && stat(path.c_str(), &found) == 0 &&
         opened.st_ino == found.st_ino;
}

absl::Status CannotWrite(const fs::path& path) {
  return absl::UnavailableError(
      fmt::format("cannot write {}: {}.", path.string(), std::strerror(errno)));
}

class Folder {
 public:
  Folder(fs::path run, std::string place, const FoldOptions& options)
      : run_(std::move(run)),
        place_(std::move(place)),
        checkpoint_(run_ / (place_ + std::string(format::kCheckpointEnding))),
        options_(options) {}

  absl::StatusOr<FoldResult> Run() {
    const fs::path lock_path = run_ / (place_ + ".lock");
    const File lock(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!lock.ok()) return CannotWrite(lock_path);
    flock(lock.fd(), LOCK_EX);  // It waits for another fold, or for a pack that is being made.
    if (absl::Status status = Open(); !status.ok()) return status;
    if (trace_.files.empty()) return FoldResult();

    Replayer replayer(trace_, {.with_items = true, .is_running = [&](const auto& header) {
                                 return !HasEnded(header);
                               }});
    replayer.Advance(replayer.TimeOf(trace_.files[0].header, until_));
    const uint64_t largest =
        std::min(format::LargestCheckpoint(options_.budget), kLargestCheckpoint);
    const auto [processes, names, charts, marks] =
        GenerosityFor(std::min(options_.budget, options_.aim));
    std::string bytes;
    for (const Generosity generosity : {Generosity{processes, names},
                                        {processes, names, false},
                                        {processes, names, false, false},
                                        {.charts = false, .marks = false}}) {
      Forget(replayer.host(), generosity);
      saved_ = replayer.host().Save();
      std::erase_if(saved_, [](const TraceFile& file) { return file.folded == nullptr; });
      if (saved_.empty()) return FoldResult();
      saved_.insert(saved_.begin(), lingering_.begin(), lingering_.end());
      bytes = CheckpointOf(saved_);
      if (bytes.size() <= largest) break;
    }
    if (bytes.size() > largest) {
      return absl::ResourceExhaustedError(
          fmt::format("what the job holds takes {} to record, and a checkpoint may have {}.",
                      Bytes(bytes.size()), Bytes(largest)));
    }
    // The checkpoint would land in the next run of this name.
    if (!IsStillAt(lock, lock_path) || access((run_ / format::kMovingMark).c_str(), F_OK) == 0)
      return absl::AbortedError(fmt::format("{} was moved aside meanwhile.", run_.string()));
    if (absl::Status status = Publish(bytes); !status.ok()) return status;
    return Reclaim();
  }

 private:
  // A file with a damaged header is left as it is, for a report to salvage.
  absl::Status Open() {
    bool sound = true;
    ForEachEntry(run_, [&](const fs::path& path) {
      if (!format::IsOfPlace(path.filename().native(), place_) ||
          path.extension() != format::kTraceSuffix)
        return;
      const auto header = ReadHeader(path);
      if (header.ok() && PlaceOf(*header) == place_) trace_.files.push_back({path, *header});
      sound &= header.ok() || path != checkpoint_;
    });
    Unfolded unfolded = Unfold(trace_);
    if (!sound || !unfolded.sound) {
      return absl::DataLossError(fmt::format(
          "{} is damaged or from a newer gputrace, and is left alone.", checkpoint_.string()));
    }
    lingering_ = std::move(unfolded.dropped);
    // No fold goes back on an earlier one.
    for (const TraceFile& file : trace_.files) {
      if (file.folded) until_ = std::max(until_, file.folded->not_before + 1);
    }
    std::erase_if(trace_.files,
                  [&](const TraceFile& file) { return file.header.start_time >= until_; });
    return absl::OkStatus();
  }

  bool HasEnded(const format::FileHeader& header) const {
    const auto identity = [](const TraceFile& file) { return IdentityOf(file.header); };
    return options_.has_ended(
        *std::ranges::lower_bound(trace_.files, IdentityOf(header), {}, identity));
  }

  // Nothing is freed until the checkpoint would survive a power cut.
  absl::Status Publish(const std::string& bytes) const {
    const fs::path aside = run_ / (place_ + "-folded.tmp");
    const File file(aside, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
    options_.between_steps();
    const bool written = file.ok() && file.Write(0, bytes) && fsync(file.fd()) == 0;
    options_.between_steps();
    if (!written || rename(aside.c_str(), checkpoint_.c_str()) != 0) {
      const absl::Status status = CannotWrite(aside);
      unlink(aside.c_str());
      return status;
    }
    fsync(File(run_, O_RDONLY | O_DIRECTORY).fd());
    options_.between_steps();
    return absl::OkStatus();
  }

  bool Punch(const TraceFile& folded) const {
    const File file(folded.path, O_WRONLY | O_NOFOLLOW);
    const uint64_t page = getpagesize();
    bool marked = false;
    for (const auto& [from, to] : SpentRanges(folded)) {
      const auto start = static_cast<off_t>(format::AlignUp(from, page));
      const auto end = static_cast<off_t>(to / page * page);
      if (start >= end || !file.ok()) continue;
      if (!std::exchange(marked, true))
        file.Write(offsetof(format::FileHeader, reclaimed), BytesOf(folded.folded->from.resume));
      options_.between_steps();
      if (fallocate(file.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start) != 0)
        return false;
    }
    return true;
  }

  FoldResult Reclaim() const {
    FoldResult result;
    for (const TraceFile& file : saved_) {
      if (file.header.writer == format::Writer::kCheckpoint) continue;
      if (!IsAllFolded(file)) {
        result.punched &= Punch(file);
      } else if (unlink(file.path.c_str()) == 0) {
        options_.between_steps();
      }
    }
    return result;
  }

  fs::path run_;
  std::string place_;
  fs::path checkpoint_;
  const FoldOptions& options_;
  uint64_t until_ = options_.until;
  Trace trace_;
  std::vector<TraceFile> lingering_;  // An earlier fold dropped them, and they are still on disk.
  std::vector<TraceFile> saved_;
};

}  // namespace

absl::StatusOr<FoldResult> Fold(const fs::path& run, const std::string& place,
                                const FoldOptions& options) {
  return Folder(run, place, options).Run();
}

DiskUse DiskUseOf(const fs::path& run, const std::string& place) {
  DiskUse use;
  ForEachEntry(run, [&](const fs::path& path) {
    struct stat file = {};
    const std::string name = path.filename();
    if (!format::IsOfPlace(name, place) || lstat(path.c_str(), &file) != 0) return;
    const uint64_t bytes = file.st_blocks * kBlock;
    use.bytes += bytes;
    if (name.ends_with(format::kCheckpointEnding)) {
      use.checkpoint_bytes = bytes;
    } else if (name.ends_with(format::kTraceSuffix) && !name.starts_with(place + "-monitor-")) {
      ++use.process_files;
    }
  });
  return use;
}

}  // namespace gputrace
