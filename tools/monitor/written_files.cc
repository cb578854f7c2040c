#include "tools/monitor/written_files.h"

#include <sys/stat.h>

#include "spdlog/fmt/fmt.h"
#include "tools/system/proc.h"

namespace gputrace {

void MeasureWrittenFiles(pid_t pid, TraceWriter& writer) {
  for (const uint64_t fd : FdsOf(pid).value_or(std::vector<uint64_t>())) {
    const std::string link = fmt::format("/proc/{}/fd/{}", pid, fd);
    struct stat file = {};  // A link's mode tells how its fd was opened.
    if (lstat(link.c_str(), &file) != 0 || (file.st_mode & S_IWUSR) == 0 ||
        stat(link.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) {
      continue;
    }
    writer.Write(MonotonicNow(),
                 format::WrittenFile{static_cast<uint64_t>(pid), file.st_dev, file.st_ino,
                                     static_cast<uint64_t>(file.st_blocks) * S_BLKSIZE});
  }
}

}  // namespace gputrace
