#include "tools/monitor/shm_watch.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "spdlog/fmt/fmt.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

constexpr const char* kShm = "/dev/shm";
// A failing thread waits for the listing, and gives up after half a second.
constexpr size_t kMaxFilesAtFailure = 100'000;
constexpr size_t kMaxFilesAtEnd = 2'000'000;
constexpr uint64_t kBlockSize = 512;

}  // namespace

std::filesystem::path ShmWatch::Mount::path() const {
  return folder.ok() ? fmt::format("/proc/self/fd/{}/", folder.fd()) : fmt::format("{}/", kShm);
}

uint64_t ShmWatch::Follow(pid_t pid) {
  File folder(fmt::format("/proc/{}/root{}", pid, kShm), O_PATH | O_DIRECTORY);
  struct stat theirs = {};
  if (fstat(folder.fd(), &theirs) != 0) return 0;
  if (mounts_.contains(theirs.st_dev)) return theirs.st_dev;
  struct statfs system = {};
  if (fstatfs(folder.fd(), &system) != 0 || system.f_type != TMPFS_MAGIC) return 0;
  struct stat ours = {};
  stat(kShm, &ours);
  mounts_[theirs.st_dev].folder = ours.st_dev == theirs.st_dev ? File() : std::move(folder);
  return theirs.st_dev;
}

void ShmWatch::Sample() {
  for (auto& [device, mount] : mounts_) {
    struct statfs system = {};
    if (statfs(mount.path().c_str(), &system) != 0) continue;
    const std::pair<uint64_t, uint64_t> free = {system.f_bfree, system.f_ffree};
    if (std::exchange(mount.last_free, free) == free && system.f_bfree != 0) continue;
    const uint64_t unit = system.f_bsize;
    writer_.Write(MonotonicNow(),
                  format::ShmSpace{device, system.f_blocks * unit, system.f_bfree * unit,
                                   system.f_files, system.f_ffree, 0, unit});
  }
}

void ShmWatch::List(uint64_t device, bool at_end) {
  namespace fs = std::filesystem;
  const std::string root = mounts_[device].path();
  size_t room = at_end ? kMaxFilesAtEnd : kMaxFilesAtFailure;
  std::error_code error;
  fs::recursive_directory_iterator at(root, fs::directory_options::skip_permission_denied, error);
  for (; !error && at != fs::recursive_directory_iterator() && room > 0;
       at.increment(error), --room) {
    struct stat file = {};
    if (lstat(at->path().c_str(), &file) != 0 || file.st_dev != device || !S_ISREG(file.st_mode))
      continue;
    const std::string name = fmt::format("{}/{}", kShm, at->path().native().substr(root.size()));
    writer_.Write(MonotonicNow(), format::ShmFile{device,
                                                  file.st_ino,
                                                  static_cast<uint64_t>(file.st_size),
                                                  file.st_blocks * kBlockSize,
                                                  file.st_uid,
                                                  {name}});
  }
  writer_.Write(MonotonicNow(), format::ShmListing{device, !error && room > 0, at_end});
}

void ShmWatch::ListIfFull(uint64_t device) {
  constexpr uint64_t kEmptyShare = 10;
  struct statfs system = {};
  const auto mount = mounts_.find(device);
  if (mount == mounts_.end() || statfs(mount->second.path().c_str(), &system) != 0) return;
  if (system.f_blocks - system.f_bfree > system.f_blocks / kEmptyShare ||
      system.f_files - system.f_ffree > system.f_files / kEmptyShare) {
    List(device, false);
  }
}

void ShmWatch::ListAllAtEnd() {
  for (const auto& [device, mount] : mounts_) List(device, true);
}

}  // namespace gputrace
