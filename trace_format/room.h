// How much room a folder's file system has, and how much of it other traces take. `System` is as in
// folders.h.
#pragma once

#include <linux/magic.h>
#include <linux/quota.h>
#include <sys/prctl.h>
#include <sys/statfs.h>

#include "trace_format/budget.h"
#include "trace_format/folders.h"
#include "trace_format/spool.h"

namespace gputrace::format {

// It opens no fd. A file system that sets no limit, or does not tell, says that it has 0 in all.
template <typename System>
Disk DiskOf(const char* folder) {
  struct statfs system = {};
  Disk disk;
  if (System::Call(SYS_statfs, folder, &system) != 0) return disk;
  const uint64_t block = system.f_frsize != 0 ? system.f_frsize : system.f_bsize;
  if (system.f_blocks != 0 && block != 0)
    disk.free.bytes = std::min<uint64_t>(system.f_bavail, kNoMaxSize / block) * block;
  if (system.f_files != 0) disk.free.files = std::min<uint64_t>(system.f_ffree, kNoMaxSize);
  disk.in_memory = system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
  return disk;
}

// What the user's and the group's quotas leave, from Linux 5.14. A project's shows in DiskOf.
template <typename System>
Room QuotaLeftIn(const char* folder) {
  constexpr long kQuotactlFd = 443;
  Room left = kAllRoom;
  // Filters such as systemd's kill for this call.
  if (System::Call(SYS_prctl, PR_GET_SECCOMP, 0, 0, 0, 0) != 0) return left;
  const OpenFile<System> opened(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
  const auto lower = [](uint64_t& room, uint64_t limit, uint64_t used) {
    if (limit != 0) room = std::min(room, limit - std::min(limit, used));
  };
  for (const uint32_t kind : {USRQUOTA, GRPQUOTA}) {
    const long id = System::Call(kind == USRQUOTA ? SYS_geteuid : SYS_getegid);
    if_dqblk quota = {};
    if (System::Call(kQuotactlFd, opened.fd(), QCMD(uint32_t{Q_GETQUOTA}, kind), id, &quota) != 0)
      continue;
    lower(left.bytes, quota.dqb_bsoftlimit * QIF_DQBLKSIZE, quota.dqb_curspace);
    lower(left.bytes, quota.dqb_bhardlimit * QIF_DQBLKSIZE, quota.dqb_curspace);
    lower(left.files, quota.dqb_isoftlimit, quota.dqb_curinodes);
    lower(left.files, quota.dqb_ihardlimit, quota.dqb_curinodes);
  }
  return left;
}

// It is too large for a small stack.
template <typename System>
class Neighbours {
 public:
  // Tells `budget` of the quota and of the other traces. Those cannot matter until this one has its
  // least share, so at the start of a run only a small disk is searched.
  void Survey(SizeBudget& budget, const Disk& disk, std::string_view folder,
              std::string_view place) {
    constexpr uint64_t kFewInodes = 100'000;
    constexpr uint64_t kSurveysPerBudget = 8;
    budget.NoteQuota(QuotaLeftIn<System>((parent_.Clear() << folder).c_str()));
    const Room room = budget.RoomOn(disk);
    const uint64_t least = room.bytes / kLeastDiskShare;
    const uint64_t used = budget.used.load();
    if (used >= least || least < kLeastMaxSize || room.files < kFewInodes)
      budget.NoteOthers(Measure(folder, place));
    budget.measure_at.store(std::max(least, used + budget.FitTo(disk) / kSurveysPerBudget) + 1);
  }

  // What the traces beside that of `place` take: other places' in `folder`, which is absolute, and
  // other runs' or spools' in its parent.
  Room Measure(std::string_view folder, std::string_view place) {
    constexpr uint64_t kMostNames = 100'000;  // The parent may be anything, and the job may wait.
    constexpr uint64_t kBlock = 512;
    const size_t slash = folder.rfind('/') + 1;
    const std::string_view own(folder.data() + slash, folder.size() - slash);
    parent_.Clear() << std::string_view(folder.data(), slash);
    const OpenFile<System> runs(AT_FDCWD, parent_.c_str(), O_RDONLY | O_DIRECTORY);
    Room taken;
    uint64_t names = 0;
    runs.ForEachName(outer_, [&](std::string_view run) {
      if (own.starts_with(kSpoolPrefix) != run.starts_with(kSpoolPrefix)) return true;
      const OpenFile<System> files(runs.fd(), run.data(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
      const uint64_t before = taken.files;
      files.ForEachName(inner_, [&](std::string_view name) {
        struct stat file = {};
        if (IsRunFile(name) && (run != own || !IsOfPlace(name, place)) &&
            System::Call(SYS_newfstatat, files.fd(), name.data(), &file, AT_SYMLINK_NOFOLLOW) ==
                0) {
          taken.bytes += file.st_blocks * kBlock;
          ++taken.files;
        }
        return ++names < kMostNames;
      });
      if (taken.files != before && run != own) ++taken.files;
      return ++names < kMostNames;
    });
    return taken;
  }

 private:
  LongPath parent_;
  std::array<char, 4096> outer_ = {};
  std::array<char, 4096> inner_ = {};
};

}  // namespace gputrace::format
