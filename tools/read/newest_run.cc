#include "tools/read/newest_run.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "tools/ledger/time.h"
#include "tools/read/pack_reader.h"
#include "tools/read/process_launch.h"
#include "tools/read/run_files.h"
#include "tools/system/file.h"
#include "trace_format/seats.h"
#include "trace_format/spool.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

// torchrun gives its hosts this long to meet, and pods are seldom further apart.
constexpr uint64_t kLaunchSpread = 600 * kSecond;

struct Candidate {
  FoundRun run;
  uint64_t time = 0;  // When its latest process began. A copy's own times would mislead.
};

uint64_t TimeOf(const fs::path& path) {
  if (const auto header = ReadHeader(path); header.ok()) return header->wall_time;
  // A run that cannot be read must not be passed over in silence for an older one.
  struct stat file = {};
  stat(path.c_str(), &file);
  return static_cast<uint64_t>(file.st_mtim.tv_sec) * kSecond + file.st_mtim.tv_nsec;
}

bool IsOfHost(const fs::path& path, std::string_view host) {
  constexpr size_t kHashSize = 8;
  format::FileName prefix;
  format::AppendComponent(prefix, host);
  const std::string name = path.filename();
  const size_t end = prefix.size() + 1 + kHashSize;
  return name.starts_with((prefix << "-").view()) && path.extension() != pack::kSuffix &&
         name.find_first_not_of("0123456789abcdef", prefix.size()) == end;
}

bool IsPackName(const fs::path& path) { return path.extension() == pack::kSuffix; }

// The packs of one run's hosts are one candidate.
void AddPacks(const std::vector<fs::path>& paths, std::vector<Candidate>& candidates) {
  std::map<uint64_t, Candidate> runs;
  std::vector<fs::path> unreadable;
  for (const fs::path& path : paths) {
    const auto header = pack::ReadPackHeader(path);
    if (!header.ok()) {
      unreadable.push_back(path);
      continue;
    }
    Candidate& candidate = runs[header->run];
    candidate.run.names.push_back(path);
    candidate.run.paths.push_back(path);
    candidate.time = std::max(candidate.time, header->wall_time);
  }
  // Nothing tells whose these are, and a report must name them.
  if (runs.empty() && !unreadable.empty()) runs[0].run.names = {unreadable[0]};
  for (auto& [run, candidate] : runs) {
    candidate.run.paths.insert(candidate.run.paths.end(), unreadable.begin(), unreadable.end());
    candidates.push_back(std::move(candidate));
  }
}

std::vector<fs::path> FilesOf(const fs::path& run, std::string_view host) {
  std::vector<fs::path> paths = RunFilesIn(run);
  std::erase_if(paths,
                [&](const fs::path& path) { return !host.empty() && !IsOfHost(path, host); });
  return paths;
}

// Newest first.
std::vector<Candidate> CandidatesIn(const fs::path& folder, std::string_view host) {
  constexpr size_t kEnoughFiles = 64;
  std::vector<Candidate> candidates;
  AddPacks(FilesOf(folder, host), candidates);
  ForEachEntry(folder, [&](const fs::path& run) {
    Candidate candidate = {{{run}, FilesOf(run, host)}};
    const std::vector<fs::path>& paths = candidate.run.paths;
    if (std::ranges::all_of(paths, IsPackName)) return;
    std::set<uint64_t> times;
    for (size_t at = 0; at < std::min(paths.size(), kEnoughFiles); ++at) {
      if (!IsPackName(paths[at])) times.insert(TimeOf(paths[at]));
    }
    // What outlives a run that was moved aside may start processes after its successor's last.
    std::error_code error;
    if (!times.empty())
      candidate.time =
          fs::exists(run / format::kMovedMark, error) ? *times.begin() : *times.rbegin();
    candidates.push_back(std::move(candidate));
  });
  std::ranges::sort(candidates, std::greater(), [](const Candidate& candidate) {
    return std::tie(candidate.time, candidate.run.names);
  });
  return candidates;
}

struct Part {
  format::Launch launch;
  std::set<uint32_t> ranks;
  uint64_t start = UINT64_MAX;
  const Candidate* candidate = nullptr;
};

// The ranks that a run holds of launches which cannot give all their hosts one name.
std::map<uint64_t, Part> PartsOf(const Candidate& candidate) {
  const Trace trace = OpenTrace(candidate.run.names).value_or(Trace());
  std::map<uint64_t, Part> parts;
  for (const auto& [launch, start] : LaunchesIn(trace)) {
    if (launch.launcher != format::Launcher::kTorchrun &&
        launch.launcher != format::Launcher::kPlain)
      continue;
    Part& part = parts[launch.id + launch.size];
    part.launch = launch;
    part.ranks.insert(launch.rank);
    part.start = std::min(part.start, start);
    part.candidate = &candidate;
  }
  return parts;
}

// An earlier attempt has the same address, and shows by having the same ranks.
std::set<const Candidate*> OtherParts(const std::vector<Candidate>& candidates) {
  std::set<const Candidate*> taken;
  for (auto& [id, own] : PartsOf(candidates[0])) {
    if (own.ranks.size() >= own.launch.size) continue;
    uint64_t earliest = own.start - std::min(own.start, kLaunchSpread);
    std::vector<Part> others;
    for (size_t at = 1; at < candidates.size() && candidates[at].time >= earliest; ++at) {
      auto part = PartsOf(candidates[at]).extract(id);
      if (!part) continue;
      if (!part.mapped().ranks.contains(*own.ranks.begin())) {
        others.push_back(std::move(part.mapped()));
      } else if (part.mapped().start < own.start) {
        earliest = std::max(earliest, part.mapped().start / 2 + own.start / 2);
      }
    }
    for (Part& part : others) {
      const auto has = [&ranks = own.ranks](uint32_t rank) { return ranks.contains(rank); };
      if (part.start < earliest || part.start > own.start + kLaunchSpread ||
          std::ranges::any_of(part.ranks, has))
        continue;
      own.ranks.merge(part.ranks);
      taken.insert(part.candidate);
    }
  }
  return taken;
}

}  // namespace

FoundRun NewestRunIn(const fs::path& folder, std::string_view host) {
  if (!std::ranges::all_of(RunFilesIn(folder), IsPackName))
    return {{folder}, FilesOf(folder, host)};
  const std::vector<Candidate> candidates = CandidatesIn(folder, host);
  if (candidates.empty()) return {};
  FoundRun found = candidates[0].run;
  if (candidates.size() == 1) return found;
  for (const Candidate* other : OtherParts(candidates)) {
    found.names.insert(found.names.end(), other->run.names.begin(), other->run.names.end());
    found.paths.insert(found.paths.end(), other->run.paths.begin(), other->run.paths.end());
  }
  return found;
}

}  // namespace gputrace
