#include <sys/stat.h>

#include <ctime>
#include <iostream>
#include <set>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/cli/progress.h"
#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/render/render.h"
#include "tools/system/file.h"
#include "tools/system/proc.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// Of a writer on another machine we know only its files, which it changes every few seconds while
// it has a monitor.
constexpr time_t kQuietSeconds = 120;

bool WasQuiet(const fs::path& run, const std::string& place) {
  time_t latest = 0;
  ForEachEntry(run, [&](const fs::path& path) {
    const std::string name = path.filename();
    struct stat file = {};
    if (name.starts_with(place) && path.extension() == format::kTraceSuffix &&
        !name.ends_with(format::kCheckpointEnding) && stat(path.c_str(), &file) == 0) {
      latest = std::max(latest, file.st_mtime);
    }
  });
  return latest + kQuietSeconds < time(nullptr);
}

auto FoldShowingProgress(Trace trace, const fs::path& run, const std::string& place,
                         const FoldOptions& options) {
  std::erase_if(trace.files, [&](const TraceFile& file) { return PlaceOf(file.header) != place; });
  const Progress progress("Folding", trace, 1);
  return Fold(run, place, options);
}

int FoldRuns(const std::vector<std::string>& traces, std::optional<double> until, bool ended) {
  const auto trace = OpenTrace(traces.empty() ? std::vector{RunsFolder()} : traces);
  if (!trace.ok()) return Fail(std::string(trace.status().message()));
  for (const std::string& name : trace->names) {
    if (!fs::is_directory(name))
      return Fail(fmt::format("{} is a file; only a run's whole folder can be folded.", name));
  }
  uint64_t first_wall_time = UINT64_MAX;
  std::map<std::pair<fs::path, std::string>, format::FileHeader> places;
  for (const TraceFile& file : trace->files) {
    if (file.packed) return Fail("a pack cannot be folded; fold the run, and then pack it.");
    if (file.stored != nullptr)
      return Fail("the run is still being copied from its spool; fold it when the job has ended.");
    places.try_emplace({file.path.parent_path(), PlaceOf(file.header)}, file.header);
    first_wall_time = std::min(first_wall_time, file.header.wall_time);
  }
  std::map<fs::path, std::pair<uint64_t, uint64_t>> sizes;
  for (const auto& [where, first] : places) {
    const auto& [run, place] = where;
    const bool here = IsRunning(first).has_value();
    if (!here && !ended && !WasQuiet(run, place)) {
      return Fail(fmt::format(
          "{} was written from {} in the last two minutes; if that job has ended, add --ended.",
          run.string(), std::string(format::HostOf(first))));
    }
    // A monitor's records reach its file up to a moment after their time.
    const bool running = std::ranges::any_of(trace->files, [&](const TraceFile& file) {
      return !IsAllFolded(file) && IsRunning(file.header) == true;
    });
    FoldOptions options = {
        .until = here && running ? MonotonicNow() - kSecond : UINT64_MAX,
        .has_ended = [](const TraceFile& file) { return IsRunning(file.header) != true; },
        .budget = format::kNoMaxSize};
    if (until) {
      const uint64_t wall_time = first_wall_time + static_cast<uint64_t>(*until * kSecond);
      options.until = std::min(options.until,
                               first.start_time + wall_time - std::min(wall_time, first.wall_time));
    }
    sizes[run].first += DiskUseOf(run, place).bytes;
    const auto result = FoldShowingProgress(*trace, run, place, options);
    if (!result.ok()) return Fail(std::string(result.status().message()));
    sizes[run].second += DiskUseOf(run, place).bytes;
  }
  for (const auto& [run, size] : sizes) {
    std::cout << Printable(fmt::format("Folded {} from {} to {}.", run.string(), Bytes(size.first),
                                       Bytes(size.second)))
              << '\n';
  }
  return 0;
}

int FoldCommand(CommandLine& line) {
  std::vector<std::string> traces;
  std::optional<double> until;
  bool ended = false;
  line.Operands("TRACE", traces, "A run, or a folder of runs, whose newest is taken");
  line.Seconds("--until", 0, until, "Keep every record after so many seconds");
  line.Flag("--ended", ended, "The job ran elsewhere, and is over");
  if (const auto status = line.Parse()) return *status;
  return FoldRuns(traces, until, ended);
}

}  // namespace

const Command kFoldCommand = {"fold", "Shrink a run to what its reports need", "[TRACE...]",
                              "gputrace fold\n"
                              "gputrace fold --until 3600 gputrace.out/monday",
                              FoldCommand};

}  // namespace gputrace
