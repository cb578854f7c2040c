#include "tools/monitor/written_files.h"

#include <fcntl.h>
#include <linux/stat.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "spdlog/fmt/fmt.h"
#include "tools/system/proc.h"

namespace gputrace {

void MeasureWrittenFiles(pid_t pid, TraceWriter& writer) {
  for (const uint64_t fd : FdsOf(pid).value_or(std::vector<uint64_t>())) {
    const std::string link = fmt::format("/proc/{}/fd/{}", pid, fd);
    struct stat own = {};  // A link's mode tells how its fd was opened.
    if (lstat(link.c_str(), &own) != 0 || (own.st_mode & S_IWUSR) == 0) continue;
    // A file server would be asked, and sent all that is yet to be written.
    constexpr int kDontSync =
        0x4000;  // AT_STATX_DONT_SYNC, which glibc 2.17 lacks, as it does statx.
    struct statx file = {};
    if (syscall(SYS_statx, AT_FDCWD, link.c_str(), kDontSync, STATX_TYPE | STATX_INO | STATX_BLOCKS,
                &file) != 0 ||
        !S_ISREG(file.stx_mode)) {
      continue;
    }
    writer.Write(MonotonicNow(),
                 format::WrittenFile{static_cast<uint64_t>(pid),
                                     makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino,
                                     file.stx_blocks * S_BLKSIZE});
  }
}

}  // namespace gputrace
