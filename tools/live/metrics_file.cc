#include "tools/live/metrics_file.h"

#include <sys/stat.h>

#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/read/setting.h"
#include "tools/system/file.h"

namespace gputrace {

std::string NameOfRun(const std::filesystem::path& trace) {
  std::error_code error;
  return (std::filesystem::absolute(trace, error) / "").lexically_normal().parent_path().filename();
}

std::filesystem::path MetricsFileOf(const std::filesystem::path& run) {
  const std::string setting = Setting("GPUTRACE_METRICS");
  if (setting.empty()) return {};
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(setting, error);
  const bool folder = !path.has_filename() || std::filesystem::is_directory(path, error);
  return folder ? path / fmt::format("gputrace-{}.prom", NameOfRun(run)) : path;
}

absl::Status ReplaceMetrics(const std::filesystem::path& file, std::string_view text) {
  const auto failure = [&](std::string_view why) {
    return absl::UnavailableError(
        fmt::format("GPUTRACE_METRICS: cannot write {}: {}.", file.string(), why));
  };
  // A mistyped path must not cost the user a file, nor replace a device.
  if (struct stat old = {}; lstat(file.c_str(), &old) == 0) {
    constexpr std::string_view kStart = "# HELP gputrace_";
    if (!S_ISREG(old.st_mode) || (old.st_size != 0 && File(file).Read(0, kStart.size()) != kStart))
      return failure("it is there already, and holds something else");
  }
  std::string temporary = file.string() + ".XXXXXX";
  const File out(mkostemp(temporary.data(), O_CLOEXEC));
  if (out.ok() && out.Write(0, text) && fchmod(out.fd(), 0644) == 0 &&
      rename(temporary.c_str(), file.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status status = failure(std::strerror(errno));
  if (out.ok()) unlink(temporary.c_str());
  return status;
}

}  // namespace gputrace
