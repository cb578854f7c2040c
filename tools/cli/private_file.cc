#include "tools/cli/private_file.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

namespace gputrace {
namespace {

// The caller has opened such a file itself, with the mode that it wanted.
bool NamesAnFd(std::filesystem::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && std::filesystem::is_symlink(path, error); ++links) {
    struct statfs system = {};
    if (statfs(path.parent_path().c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC)
      return true;
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
  }
  return false;
}

constexpr mode_t kPrivateMode = S_IRUSR | S_IWUSR;

File OpenForWriting(const std::filesystem::path& path, int flags) {
  return File(open(path.c_str(), flags | O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, kPrivateMode));
}

}  // namespace

File OpenPrivately(const std::string& path) {
  File file = OpenForWriting(path, 0);
  struct stat status = {};
  if (!file.ok() || fstat(file.fd(), &status) != 0 || !S_ISREG(status.st_mode)) return file;
  const bool shared = (status.st_mode & (S_IRWXG | S_IRWXO)) != 0 && !NamesAnFd(path);
  if (shared && fchmod(file.fd(), kPrivateMode) != 0) {
    // It is someone else's, or its file system has no modes. A new one is as private as can be.
    std::error_code error;
    const std::filesystem::path real = std::filesystem::canonical(path, error);
    return unlink(real.c_str()) == 0 ? OpenForWriting(real, O_EXCL) : File();
  }
  return ftruncate(file.fd(), 0) == 0 ? std::move(file) : File();
}

}  // namespace gputrace
