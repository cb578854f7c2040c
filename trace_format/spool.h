// Where the processes of a place write when the run's folder is on a network: in a local spool,
// which their monitor copies. The file PLACE.spool in the run's folder holds the spool's path for
// as long as the copy may be behind.
#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <cerrno>
#include <ctime>

#include "trace_format/control.h"
#include "trace_format/names.h"

namespace gputrace::format {

inline constexpr const char* kSpoolVariable = "GPUTRACE_SPOOL";
// KEY/SPOOL, which lets a descendant's program find the spool without asking the run's server.
inline constexpr const char* kSpooledVariable = "GPUTRACE_SPOOLED";
inline constexpr std::string_view kSpoolSuffix = ".spool";
inline constexpr std::string_view kSpoolPrefix = "gputrace-spool-";
inline constexpr std::string_view kCheckpointEnding = "-folded.gtrace";
// Follows the setting's value in a complaint.
inline constexpr std::string_view kUnfitSpool =
    " is not a writable folder on a local disk, so the trace is written directly";

// By statfs's `f_type`. On these a store to a mapped page can wait for a server, or fail with
// SIGBUS. Not all have a name in the kernel's headers.
inline constexpr std::array<uint32_t, 19> kRemoteFileSystems = {
    0x6969,      // NFS
    0x65735546,  // FUSE, with virtiofs and the clients of object stores
    0x0bd00bd0,  // Lustre
    0x47504653,  // GPFS
    0x19830326,  // BeeGFS
    0x00c36400,  // Ceph
    0x18031977,  // Weka
    0xaad7aaea,  // PanFS
    0x517b,      // SMB
    0xff534d42,  // CIFS
    0xfe534d42,  // SMB2
    0x01021997,  // 9p
    0x5346414f,  // AFS
    0x6b414653,  // kAFS
    0x73757245,  // Coda
    0x01161970,  // GFS2
    0x7461636f,  // OCFS2
    0xbeefdead,  // StorNext
    0xbacbacbc,  // VMware's shared folders
};

// `System` has Call(number, arguments...), which returns -errno on failure, and Setting(name). An
// fd is open for a moment. It is too large for a small stack.
template <typename System>
class SpoolFinder {
 public:
  // Whether the place has a spool. `may_start` is asked only if it could begin one, and must say
  // whether a monitor will come to copy it.
  bool Find(std::string_view run, const FileHeader& header, auto may_start) {
    folder_.Clear();
    refused_ = false;
    const std::string_view wanted = System::Setting(kSpoolVariable);
    if (MeansOff(wanted) || (wanted.empty() && KindOf(path_.Clear() << run) != Kind::kRemote)) {
      return false;
    }
    AppendPlace(place_.Clear(), header);
    if (const long result = Follow(run); result != -ENOENT) return result == 0;
    // The place began without a spool, or has a checkpoint that a new spool's would replace.
    if (Exists(InRun(run, kControlSuffix)) || Exists(InRun(run, kCheckpointEnding))) return false;
    if (!may_start()) return false;
    if (!Make(wanted, header)) {
      refused_ = !wanted.empty();
      return false;
    }
    if (Announce(run)) return true;
    System::Call(SYS_unlinkat, AT_FDCWD, folder_.c_str(), AT_REMOVEDIR);
    return Follow(run) == 0;
  }

  // Whether an ancestor in this run and place has named a spool that is still in use.
  bool Inherit(std::string_view run, const FileHeader& header) {
    AppendPlace(place_.Clear(), header);
    // Each job that sbatch starts is a run of its own.
    path_.Clear() << run << "/" << place_.view() << "/" << System::Setting("SLURM_JOB_ID");
    key_.Clear().Number(Checksum(path_.c_str(), path_.size()), 16, 16);
    std::string_view given = System::Setting(kSpooledVariable);
    if (MeansOff(System::Setting(kSpoolVariable)) || !given.starts_with(key_.view())) return false;
    given.remove_prefix(key_.size());
    folder_.Clear() << given;
    return given.starts_with('/') && IsOwn() && Exists(InRun(given, kControlSuffix));
  }

  // What begins kSpooledVariable. Inherit finds it.
  std::string_view key() const { return key_.view(); }

  // The monitor removes the spool when it finds no process, and one may be just starting.
  bool Remake() {
    System::Call(SYS_mkdirat, AT_FDCWD, folder_.c_str(), S_IRWXU);
    return IsOwn();
  }

  // Whether the run still names it. Otherwise no monitor would copy it again.
  bool IsAnnounced(std::string_view run) { return Exists(InRun(run, kSpoolSuffix)); }

  // Absolute, and followed by a NUL.
  std::string_view folder() const { return folder_.view(); }
  // The setting names a folder that cannot hold a spool.
  bool refused() const { return refused_; }

 private:
  using Path = Text<4096>;
  enum class Kind { kDisk, kMemory, kRemote, kUnfit };

  static Kind KindOf(const Path& path) {
    struct statfs system = {};
    if (System::Call(SYS_statfs, path.c_str(), &system) != 0) return Kind::kUnfit;
    const auto type = static_cast<uint32_t>(system.f_type);
    if (std::ranges::count(kRemoteFileSystems, type) != 0) return Kind::kRemote;
    if (type != TMPFS_MAGIC && type != RAMFS_MAGIC) return Kind::kDisk;
    // The job's own shared memory is among the things that it runs out of.
    struct stat here = {};
    struct stat shm = {};
    System::Call(SYS_newfstatat, AT_FDCWD, path.c_str(), &here, 0);
    System::Call(SYS_newfstatat, AT_FDCWD, "/dev/shm", &shm, 0);
    return here.st_dev == shm.st_dev ? Kind::kUnfit : Kind::kMemory;
  }

  bool IsOwn() const {
    struct stat found = {};
    System::Call(SYS_newfstatat, AT_FDCWD, folder_.c_str(), &found, AT_SYMLINK_NOFOLLOW);
    return S_ISDIR(found.st_mode) && (found.st_mode & (S_IRWXG | S_IRWXO)) == 0 &&
           found.st_uid == System::Call(SYS_geteuid);
  }

  static bool Exists(const Path& path) {
    return System::Call(SYS_faccessat, AT_FDCWD, path.c_str(), 0) == 0;
  }

  const Path& InRun(std::string_view run, std::string_view ending) {
    return path_.Clear() << run << "/" << place_.view() << ending;
  }

  long Follow(std::string_view run) {
    constexpr int kTries = 100;
    const timespec pause = {.tv_nsec = 10'000'000};
    for (int tries = 0; tries < kTries; ++tries) {
      const long fd = System::Call(SYS_openat, AT_FDCWD, InRun(run, kSpoolSuffix).c_str(),
                                   O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0);
      if (fd < 0) return fd;
      folder_.Clear().Fill(
          [&](char* at, size_t room) { return System::Call(SYS_read, fd, at, room); });
      System::Call(SYS_close, fd);
      if (folder_.view().ends_with('\n')) {
        folder_.Cut(folder_.size() - 1);
        return folder_.view().starts_with('/') && Remake() ? 0 : -EACCES;
      }
      System::Call(SYS_nanosleep, &pause, nullptr);  // Another rank has just created it.
    }
    return -ETIMEDOUT;
  }

  // Not a link, which some of these file systems lack.
  bool Announce(std::string_view run) {
    const long fd = System::Call(SYS_openat, AT_FDCWD, InRun(run, kSpoolSuffix).c_str(),
                                 O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) return false;
    path_.Clear() << folder_.view() << "\n";
    const long written = System::Call(SYS_write, fd, path_.c_str(), path_.size());
    if (System::Call(SYS_close, fd) == 0 && written == static_cast<long>(path_.size())) return true;
    System::Call(SYS_unlinkat, AT_FDCWD, InRun(run, kSpoolSuffix).c_str(), 0);
    return false;
  }

  // The name is new, so whatever someone else has put in a shared /tmp is never used.
  bool MakeIn(std::string_view base, Kind kind, const FileHeader& header) {
    folder_.Clear();
    if (!base.starts_with('/')) {
      folder_.Fill([](char* at, size_t room) { return System::Call(SYS_getcwd, at, room) - 1; });
      folder_ << "/";
    }
    if (base.empty() || KindOf(folder_ << base) != kind) return false;
    (folder_ << "/" << kSpoolPrefix).Number(header.ExpectedChecksum(), 16, 16);
    return !folder_.overflowed() &&
           System::Call(SYS_mkdirat, AT_FDCWD, folder_.c_str(), S_IRWXU) == 0;
  }

  // Pages of a tmpfs count against the job's memory, so a disk goes first.
  bool Make(std::string_view wanted, const FileHeader& header) {
    if (!wanted.empty()) {
      System::Call(SYS_mkdirat, AT_FDCWD, (path_.Clear() << wanted).c_str(), S_IRWXU);
      return MakeIn(wanted, Kind::kDisk, header) || MakeIn(wanted, Kind::kMemory, header);
    }
    const std::array<std::string_view, 3> bases = {System::Setting("TMPDIR"), "/tmp", "/var/tmp"};
    for (const Kind kind : {Kind::kDisk, Kind::kMemory}) {
      for (const std::string_view base : bases) {
        if (MakeIn(base, kind, header)) return true;
      }
    }
    return false;
  }

  Path folder_;
  Path path_;
  FileName place_;
  Text<32> key_;
  bool refused_ = false;
};

}  // namespace gputrace::format
