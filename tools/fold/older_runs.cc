#include "tools/fold/older_runs.h"

#include <sys/stat.h>

#include <map>
#include <set>

#include "tools/fold/fold.h"
#include "tools/read/checkpoint.h"
#include "tools/system/file.h"
#include "trace_format/control.h"

namespace gputrace {
namespace {

bool WantsAllKept(const std::filesystem::path& run, const std::string& place) {
  const std::string size =
      File(run / (place + std::string(format::kControlSuffix)))
          .Read(offsetof(format::ControlPage, size) + offsetof(format::SizeBudget, max_size),
                sizeof format::kNoMaxSize);
  return size == BytesOf(format::kNoMaxSize);
}

std::set<std::string> PlacesToFold(const std::filesystem::path& run,
                                   const std::function<bool(const TraceFile&)>& has_ended) {
  std::set<std::string> places;
  std::set<std::string> in_use;
  ForEachEntry(run, [&](const std::filesystem::path& path) {
    if (path.extension() == format::kSpoolSuffix) in_use.insert(path.stem());
    if (path.extension() != format::kTraceSuffix) return;
    const auto header = ReadHeader(path);
    if (!header.ok() || header->writer == format::Writer::kCheckpoint) return;
    (has_ended({path, *header}) ? places : in_use).insert(PlaceOf(*header));
  });
  std::erase_if(places, [&](const std::string& place) {
    return in_use.contains(place) || WantsAllKept(run, place);
  });
  return places;
}

}  // namespace

void FoldOlderRuns(const std::filesystem::path& run,
                   const std::function<bool(const TraceFile&)>& has_ended,
                   const std::function<bool()>& go_on) {
  std::multimap<std::pair<time_t, long>, std::filesystem::path> older;
  ForEachEntry(run.parent_path(), [&](const std::filesystem::path& path) {
    struct stat found = {};
    if (path != run && lstat(path.c_str(), &found) == 0 && S_ISDIR(found.st_mode) &&
        found.st_uid == geteuid()) {
      older.emplace(std::pair(found.st_mtim.tv_sec, found.st_mtim.tv_nsec), path);
    }
  });
  for (const auto& [time, path] : older) {
    for (const std::string& place : PlacesToFold(path, has_ended)) {
      if (!go_on()) return;
      std::ignore = Fold(path, place, {.has_ended = has_ended});
    }
  }
}

}  // namespace gputrace
