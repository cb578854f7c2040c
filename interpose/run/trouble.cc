#include "interpose/run/trouble.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>

#include "interpose/run/environment.h"
#include "interpose/run/monitor_link.h"
#include "interpose/system/files.h"
#include "interpose/system/storage.h"
#include "trace_format/printable.h"

namespace gputrace::interpose {
namespace {

struct stat original_stderr;
std::atomic<bool> complained;
constinit Path line;

// strerror may allocate, and open message catalogues.
std::string_view Describe(int error) {
  switch (error) {
    case ENOSPC:
      return "no space left on device";
    case EDQUOT:
      return "disk quota exceeded";
    case EFBIG:
      return "the file size limit (ulimit -f) was reached";
    case EACCES:
    case EPERM:
      return "permission denied";
    case EROFS:
      return "read-only file system";
    case ENOENT:
      return "no such file or folder";
    case ENOTDIR:
      return "not a folder";
    case ELOOP:
      return "a link that someone else may have planted is in the way";
    case ENODEV:
      return "the file system has no shared mappings";
    case ENOMEM:
      return "out of memory";
    case ENAMETOOLONG:
      return "the path is too long";
    default:
      return {};
  }
}

// Whoever has the other end of a full pipe may be waiting for the job to end before reading it.
bool StderrHasRoom() {
  pollfd wanted = {.fd = STDERR_FILENO, .events = POLLOUT};
  timespec patience = {.tv_nsec = 100'000'000};
  return Sys(SYS_ppoll, &wanted, 1, &patience, nullptr, 0) != 0;
}

}  // namespace

void RememberStderr() { Sys(SYS_fstat, STDERR_FILENO, &original_stderr); }

void Complain(std::initializer_list<std::string_view> parts, int error) {
  if (complained.load()) return;
  struct stat now = {};
  if (Sys(SYS_fstat, STDERR_FILENO, &now) != 0 || now.st_dev != original_stderr.st_dev ||
      now.st_ino != original_stderr.st_ino) {
    return;
  }
  if (complained.exchange(true) || !Setting(kWarnedVariable).empty() || !ClaimWarning()) return;
  line << "gputrace: ";
  for (const std::string_view part : parts) {
    format::PutPrintable(part, [](std::string_view piece) { line << piece; });
  }
  if (!Describe(error).empty()) {
    line << ": " << Describe(error);
  } else if (error != 0) {
    line << ": errno " << static_cast<uint64_t>(error);
  }
  line << ". The job goes on.\n";
  const SignalsBlocked blocked;
  if (!StderrHasRoom()) return;
  const long result = Sys(SYS_write, STDERR_FILENO, line.c_str(), line.size());
  if (result == -EPIPE) DiscardSignal(SIGPIPE);
  if (result == -EFBIG) DiscardSignal(SIGXFSZ);
}

}  // namespace gputrace::interpose
