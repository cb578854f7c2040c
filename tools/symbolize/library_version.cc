#include "tools/symbolize/library_version.h"

#include <filesystem>
#include <fstream>

#include "tools/symbolize/ownership.h"
#include "tools/system/file.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

std::string VersionInName(std::string_view path) {
  const std::string_view name = BaseName(path);
  const size_t at = name.find(".so.");
  return at == std::string_view::npos ? "" : std::string(name.substr(at + 4));
}

}  // namespace

// Each NAME-VERSION.dist-info lists its package's files in RECORD.
const LibraryVersions::Installed& LibraryVersions::InstalledIn(const std::string& folder) {
  const auto [entry, added] = folders_.try_emplace(folder);
  Installed& installed = entry->second;
  if (!added) return installed;
  ForEachEntry(folder, [&](const fs::path& path) {
    std::error_code error;
    if (path.extension() != ".dist-info" || !fs::is_regular_file(path / "RECORD", error)) return;
    const std::string stem = path.stem();
    std::ifstream record(path / "RECORD");
    for (std::string line; std::getline(record, line);) {
      line.resize(std::min(line.size(), line.find(',')));
      if (line.find(".so") != std::string::npos) installed[line] = stem.substr(stem.find('-') + 1);
    }
  });
  return installed;
}

std::string LibraryVersions::Of(const Library& library) {
  if (auto saved = SavedVersion(saved_, library)) return *std::move(saved);
  const std::string path = fs::path(library.path).lexically_normal();
  const std::string_view package = PackageOf(path);
  // A library that a wheel merely bundles has a version of its own.
  if (!package.empty() && (package == "nvidia" || VersionInName(path).empty())) {
    const size_t folder_size = package.data() - path.data();
    const Installed& installed = InstalledIn(path.substr(0, folder_size));
    const auto found = installed.find(path.substr(folder_size));
    if (found != installed.end()) return found->second;
  }
  const std::string of_target = VersionInName(library.link_target);
  return of_target.empty() ? VersionInName(path) : of_target;
}

}  // namespace gputrace
