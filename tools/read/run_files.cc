#include "tools/read/run_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <span>

#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/read/pack_reader.h"
#include "tools/read/segment_reader.h"
#include "trace_format/spool.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// The monitor removes a spool once its copy is complete, perhaps while it is being read.
class SpooledFile final : public StoredBytes {
 public:
  SpooledFile(fs::path original, fs::path copy)
      : original_(std::move(original)), copy_(std::move(copy)) {
    // The next fold puts another file under its name.
    if (original_.native().ends_with(format::kCheckpointEnding)) pinned_ = Open();
  }

  std::string Read(uint64_t offset, size_t size) const override {
    return pinned_.ok() ? pinned_.Read(offset, size) : Open().Read(offset, size);
  }
  uint64_t SkipHole(uint64_t offset) const override {
    return pinned_.ok() ? offset : Open().SkipHole(offset);
  }

 private:
  File Open() const {
    File original(original_);
    return original.ok() ? std::move(original) : File(copy_);
  }

  fs::path original_;
  fs::path copy_;
  File pinned_;
};

std::string BehindItsSpool(const std::vector<fs::path>& markers) {
  const std::string place = markers[0].stem();
  return fmt::format(
      "The last seconds of {}{} may be missing: the job wrote to a local spool, and the copy of it "
      "is not finished. If the spool is still there, `gputrace pack` on its host takes all of it; "
      "GPUTRACE_SPOOL=off writes directly.",
      place.substr(0, place.rfind('-')),
      markers.size() == 1 ? "" : fmt::format(" and {} more", markers.size() - 1));
}

// A file's name repeats its pid and its start, and a sound file of the same place has the rest.
std::optional<format::FileHeader> HeaderFromName(const fs::path& path,
                                                 std::span<const TraceFile> sound) {
  std::vector<std::string> parts = absl::StrSplit(path.stem().string(), '-');
  if (parts.size() < 3) return std::nullopt;
  std::ranges::reverse(parts);
  const uint64_t start = strtoull(parts[0].c_str(), nullptr, 16);
  for (const TraceFile& other : sound) {
    const format::FileHeader header = {
        .writer = parts[2] == "monitor" ? format::Writer::kMonitor : format::Writer::kProcess,
        .boot = other.header.boot,
        .pid_namespace = other.header.pid_namespace,
        .pid = static_cast<uint32_t>(strtoul(parts[1].c_str(), nullptr, 10)),
        .start_time = start,
        .wall_time = other.header.wall_time + start - other.header.start_time,
        .host = other.header.host};
    format::FileName name;
    format::AppendTraceName(name, header);
    if (name.view() == path.filename().native()) return header;
  }
  return std::nullopt;
}

// For a file whose header is unusable. Empty unless it has a readable segment.
std::optional<TraceFile> Salvage(const fs::path& path, std::span<const TraceFile> sound) {
  const auto header = HeaderFromName(path, sound);
  if (!header) return std::nullopt;
  TraceFile file = {path, *header};
  file.header.end = INT64_MAX;  // So that the search goes on past damage.
  uint64_t end = 0;
  for (SegmentReader reader(file); reader.Next();) end = reader.offset();
  file.header.end = end;
  return end != 0 ? std::optional(file) : std::nullopt;
}

}  // namespace

absl::Status About(const fs::path& path, const absl::Status& problem) {
  return {problem.code(), fmt::format("{} {}.", path.string(), std::string(problem.message()))};
}

fs::path SpoolOf(const fs::path& marker) {
  const std::string text = File(marker).Read(0, PATH_MAX);
  const fs::path spool = text.substr(0, text.find('\n'));
  struct stat of_marker = {};
  struct stat found = {};
  const bool ours = spool.filename().native().starts_with(format::kSpoolPrefix) &&
                    stat(marker.c_str(), &of_marker) == 0 && lstat(spool.c_str(), &found) == 0 &&
                    S_ISDIR(found.st_mode) && access(spool.c_str(), R_OK | X_OK) == 0 &&
                    (found.st_uid == geteuid() || found.st_uid == of_marker.st_uid);
  return ours ? spool : fs::path();
}

std::vector<fs::path> RunFilesIn(const fs::path& folder) {
  std::vector<fs::path> paths;
  ForEachEntry(folder, [&](const fs::path& path) {
    for (const std::string_view suffix :
         {format::kTraceSuffix, format::kSpoolSuffix, pack::kSuffix}) {
      if (path.extension() == suffix) paths.push_back(path);
    }
  });
  std::ranges::sort(paths);
  return paths;
}

absl::Status AddRunFiles(const std::vector<fs::path>& paths, Trace& trace) {
  const size_t before = trace.files.size();
  std::vector<std::pair<fs::path, absl::Status>> problems;
  std::map<fs::path, fs::path> sources;  // Where each file of the folder is best read.
  std::vector<fs::path> behind;
  for (const fs::path& path : paths) {
    if (path.extension() == format::kSpoolSuffix) {
      const fs::path spool = SpoolOf(path);
      if (std::error_code error; spool.empty() && fs::exists(path, error)) behind.push_back(path);
      ForEachEntry(spool, [&](const fs::path& original) {
        if (original.extension() != format::kTraceSuffix) return;
        sources[path.parent_path() / original.filename()] = original;
      });
    } else if (path.extension() == format::kTraceSuffix || !pack::IsPack(path)) {
      sources.try_emplace(path, path);
    } else if (absl::Status status = pack::ReadPack(path, trace); !status.ok()) {
      problems.emplace_back(path, status);
    }
  }
  if (!behind.empty()) trace.gaps.push_back(BehindItsSpool(behind));

  std::vector<TraceFile> files;
  for (const auto& [path, source] : sources) {
    auto header = ReadHeader(source);
    if (std::error_code error; !header.ok() && source != path && fs::exists(path, error))
      header = ReadHeader(path);
    if (header.ok()) {
      files.push_back(
          {path, *header, source != path ? std::make_shared<SpooledFile>(source, path) : nullptr});
    } else if (std::error_code error; exists(symlink_status(source, error))) {  // Or it was folded.
      problems.emplace_back(path, header.status());
    }
  }
  absl::Status worst;
  // Emptying a run's folder leaves such a file for every process that had ended.
  constexpr size_t kEmptyListed = 3;
  size_t empty = 0;
  for (const auto& [path, problem] : problems) {
    const bool newer = absl::IsUnimplemented(problem);
    if (auto file = newer ? std::nullopt : Salvage(path, files)) {
      files.push_back(*std::move(file));
      trace.gaps.push_back(
          fmt::format("{} has a damaged header, so its parent and what it inherited are not known.",
                      path.filename().string()));
      continue;
    }
    if (worst.ok() || newer) worst = About(path, problem);
    if (absl::IsUnavailable(problem) && ++empty > kEmptyListed) continue;
    trace.gaps.push_back(fmt::format("Left out {}, which {}.", path.filename().string(),
                                     std::string(problem.message())));
  }
  if (empty > kEmptyListed) {
    trace.gaps.push_back(fmt::format("Left out {} empty or unfinished files in all.", empty));
  }
  trace.files.insert(trace.files.end(), files.begin(), files.end());
  if (trace.files.size() == before && worst.ok() && !behind.empty()) {
    return About(behind[0].parent_path(),
                 absl::NotFoundError("holds no trace yet: the job wrote to a local spool, of which "
                                     "nothing has been copied"));
  }
  // A monitor's file tells nothing by itself.
  const auto of_process = [](const TraceFile& file) {
    return file.header.writer == format::Writer::kProcess;
  };
  return std::ranges::any_of(std::span(trace.files).subspan(before), of_process) ? absl::OkStatus()
                                                                                 : worst;
}

}  // namespace gputrace
