#include "tools/read/trace.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>
#include <tuple>

#include "spdlog/fmt/fmt.h"
#include "tools/read/checkpoint.h"
#include "tools/read/newest_run.h"
#include "tools/read/run_files.h"
#include "tools/system/file.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

absl::Status AddPlace(const fs::path& place, Trace& trace) {
  const std::string& host = trace.host;
  std::error_code error;
  const fs::file_status status = fs::status(place, error);
  if (status.type() == fs::file_type::not_found) {
    return About(place, absl::NotFoundError(
                            "does not exist; record a trace with `gputrace run -- COMMAND`"));
  }
  if (!fs::is_directory(status)) {
    trace.names.push_back(place.string());
    return AddRunFiles({place}, trace);
  }
  if (access(place.c_str(), R_OK | X_OK) != 0) {
    return About(place, absl::PermissionDeniedError(
                            fmt::format("cannot be read: {}", std::strerror(errno))));
  }
  const FoundRun run = NewestRunIn(place, host);
  if (run.paths.empty()) {
    return About(place,
                 absl::NotFoundError(host.empty() ? "holds no gputrace trace"
                                                  : fmt::format("holds no trace of {}", host)));
  }
  trace.names.insert(trace.names.end(), run.names.begin(), run.names.end());
  return AddRunFiles(run.paths, trace);
}

// Of copies of one file the longest is taken, and of equally long ones one that is not packed.
void DropCopies(std::vector<TraceFile>& files) {
  const auto identity = [](const TraceFile& file) { return IdentityOf(file.header); };
  std::ranges::stable_sort(files, {}, [&](const TraceFile& file) {
    return std::tuple(identity(file), ~file.header.end, file.packed);
  });
  files.erase(std::ranges::unique(files, {}, identity).begin(), files.end());
}

}  // namespace

absl::StatusOr<format::FileHeader> ReadHeader(const fs::path& path) {
  const File file(path);
  if (!file.ok()) {
    return absl::PermissionDeniedError(fmt::format("cannot be read: {}", std::strerror(errno)));
  }
  auto header = ParseHeader(file.Read(0, sizeof(format::FileHeader)));
  if (!absl::IsDataLoss(header.status()) && !absl::IsInvalidArgument(header.status()))
    return header;
  // A writer stores the magic last, but one copy may load the fields in any order.
  std::atomic_thread_fence(std::memory_order_acquire);
  return ParseHeader(file.Read(0, sizeof(format::FileHeader)));
}

absl::StatusOr<format::FileHeader> ParseHeader(std::string_view bytes) {
  format::FileHeader header = {.magic = {}, .version = 0};
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  if (bytes.find_first_not_of('\0') == std::string::npos) return absl::UnavailableError("is empty");
  if (header.magic == decltype(header.magic){} && header.version - 1 < format::kVersion) {
    return absl::UnavailableError("was never finished");
  }
  if (header.magic != format::kFileMagic) {
    return absl::InvalidArgumentError("is not a gputrace trace");
  }
  const uint32_t version = header.version;
  // The checksum tells which one a damaged version was.
  header.version = format::kVersion;
  while (header.version > 1 && header.checksum != header.ExpectedChecksum()) --header.version;
  const bool intact = header.checksum == header.ExpectedChecksum();
  if (version > format::kVersion) {
    return absl::UnimplementedError(fmt::format(
        "was written by a newer gputrace (format {}, and this one reads up to {}); upgrade to "
        "read it",
        version, format::kVersion));
  }
  if (bytes.size() < sizeof header) return absl::DataLossError("is cut off within its header");
  if (!intact) return absl::DataLossError("has a damaged header");
  return header;
}

absl::StatusOr<Trace> OpenTrace(const std::vector<std::string>& places, std::string_view host) {
  Trace trace = {.host = std::string(host)};
  for (const std::string& place : places) {
    if (absl::Status status = AddPlace(place, trace); !status.ok()) return status;
  }
  DropCopies(trace.files);
  Unfold(trace);
  std::set<std::string> said;
  std::erase_if(trace.gaps, [&](const std::string& gap) { return !said.insert(gap).second; });
  return trace;
}

}  // namespace gputrace
