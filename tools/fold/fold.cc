#include "tools/fold/fold.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/fold/checkpoint_writer.h"
#include "tools/system/file.h"
#include "tools/words/wording.h"
#include "trace_format/folders.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kPage = 4096;
constexpr uint64_t kBlock = 512;

// How much of what is over and unremarkable a checkpoint keeps. A Python worker takes some 50 KiB,
// and a dead segment or socket 100 bytes, so each sort has about a fortieth of the budget.
struct Generosity {
  static Generosity For(uint64_t budget) {
    return {std::clamp<uint64_t>(budget >> 21, 4, 512),
            std::clamp<uint64_t>(budget >> 12, 0, 16384)};
  }
  size_t processes = 0;
  size_t names = 64;
};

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
    CutFiles();

    Survey survey = SurveyOf(trace_);
    const uint64_t largest =
        std::min(format::LargestCheckpoint(options_.budget), kLargestCheckpoint);
    const auto generosity = Generosity::For(std::min(options_.budget, options_.aim));
    std::string bytes = Make(survey, generosity);
    for (const auto dispensable : {&SurveyedFile::histories, &SurveyedFile::marks}) {
      if (bytes.size() <= largest) break;
      for (SurveyedFile& file : survey.files) (file.*dispensable).clear();
      bytes = Make(survey, generosity);
    }
    if (bytes.size() > largest) bytes = Make(survey, {});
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

  void CutFiles() {
    std::map<uint32_t, uint64_t> latest_starts;
    for (const TraceFile& file : trace_.files)
      latest_starts[file.header.pid] = file.header.start_time;
    for (TraceFile& file : trace_.files) {
      const bool ended = IsAllFolded(file) ||
                         latest_starts[file.header.pid] != file.header.start_time ||
                         options_.has_ended(file);
      // Its last words may have come since the header was read.
      if (ended && !IsAllFolded(file)) file.header = ReadHeader(file.path).value_or(file.header);
      cuts_.push_back(CutAt(file, until_, ended));
    }
  }

  std::string Make(Survey& survey, Generosity generosity) const {
    Plan plan = PlanOf(survey, generosity.processes);
    Sieve sieve(trace_, survey, plan);
    return CheckpointOf(trace_, survey, cuts_, sieve.Run(generosity.names), lingering_);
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

  bool Punch(const TraceFile& folded, const Cut& cut) const {
    const File file(folded.path, O_WRONLY | O_NOFOLLOW);
    bool marked = false;
    for (const auto& [from, to] : cut.spent) {
      const auto start = static_cast<off_t>(format::AlignUp(from, kPage));
      const auto end = static_cast<off_t>(to / kPage * kPage);
      if (start >= end || !file.ok()) continue;
      if (!std::exchange(marked, true))
        file.Write(offsetof(format::FileHeader, reclaimed), BytesOf(cut.frontier.resume));
      options_.between_steps();
      if (fallocate(file.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start) != 0)
        return false;
    }
    return true;
  }

  FoldResult Reclaim() const {
    FoldResult result;
    for (const TraceFile& file : lingering_) unlink(file.path.c_str());
    for (size_t i = 0; i < cuts_.size(); ++i) {
      const TraceFile& file = trace_.files[i];
      if (file.header.writer == format::Writer::kCheckpoint) continue;
      if (!cuts_[i].whole) {
        result.punched &= Punch(file, cuts_[i]);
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
  std::vector<Cut> cuts_;
  std::vector<TraceFile> lingering_;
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
