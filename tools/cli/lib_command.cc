// Where the library is, and how a job comes to load it.
#include <unistd.h>

#include <filesystem>

#include "spdlog/fmt/fmt.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/read/setting.h"

namespace gputrace {
namespace {

namespace fs = std::filesystem;

int Lib(CommandLine& line) {
  if (const auto status = line.Parse()) return *status;
  const auto path = LibraryPath();
  if (!path.ok()) return Fail(path.status());
  return WriteTo({}, STDOUT_FILENO, [&](std::ostream& out) { out << *path << '\n'; });
}

}  // namespace

absl::StatusOr<std::string> LibraryPath() {
  std::error_code error;
  const fs::path folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  const fs::path usual = (folder / GPUTRACE_LIB_FROM_BIN / "libgputrace.so").lexically_normal();
  for (const fs::path& path : {usual, folder / "libgputrace.so"}) {
    if (fs::is_regular_file(path, error)) return path.string();
  }
  return absl::NotFoundError(
      fmt::format("the library is missing: it should be at {}.", usual.string()));
}

// Ours goes first, so that it sees calls before other libraries replace them. AddressSanitizer's
// runtime refuses to start unless it is first itself.
std::string WithPreload(const std::string& library) {
  std::string given = Setting("LD_PRELOAD");
  if (given.empty()) return library;
  if (given.find("libgputrace.so") != std::string::npos) return given;
  return given.find("libasan.so") != std::string::npos ? given + ":" + library
                                                       : library + ":" + given;
}

const Command kLibCommand = {"lib", "Print the library's path, for LD_PRELOAD", "",
                             "LD_PRELOAD=$(gputrace lib) python train.py", Lib};

}  // namespace gputrace
