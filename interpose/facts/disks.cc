#include "interpose/facts/disks.h"

#include <sys/statfs.h>

#include "interpose/facts/fds.h"
#include "interpose/run/monitor_link.h"
#include "interpose/stack/capture.h"

namespace gputrace::interpose {
namespace {

using format::FileAction;

// A logger on a full disk fails at each line.
constexpr uint64_t kBetweenDiskRefusals = kSecond;
constexpr uint64_t kBetweenDiskSnapshots = 30 * kSecond;

// A file on each disk that the job has written to, by which a disk is found once the fd has gone.
struct WrittenDisk {
  std::atomic<uint64_t> device;
  std::atomic<bool> named;
  format::Text<256> file;
};

constinit std::array<WrittenDisk, 8> written_disks = {};
std::atomic<uint64_t> full_device;
std::atomic<uint64_t> next_disk_refusal;
std::atomic<uint64_t> next_disk_snapshot;

void RememberDisk(uint64_t device, std::string_view file) {
  for (WrittenDisk& disk : written_disks) {
    uint64_t known = 0;
    if (disk.device.compare_exchange_strong(known, device)) {
      disk.file << file;
      return disk.named.store(true);
    }
    if (known == device) return;
  }
}

bool CutLastName(Path& path) {
  const size_t size = FolderOf(path.view()).size();
  if (size == 0 || path.size() == 1) return false;
  path.Cut(std::max<size_t>(size - 1, 1));
  return true;
}

// Leaves the nearest thing along `path` that exists, and returns its facts.
FileFacts CutToExisting(Path& path) {
  for (;;) {
    const FileFacts found = FileFacts::OfPath(AT_FDCWD, path.c_str(), 0);
    if (found.status.st_mode != 0 || !CutLastName(path)) return found;
  }
}

// Leaves where the disk is mounted, or a link to a folder on it. `path` lies on it, and is how
// `whole` begins.
void CutToMount(Path& path, uint64_t device, std::string_view whole) {
  for (size_t size = path.size(); CutLastName(path); size = path.size()) {
    if (FileFacts::OfPath(AT_FDCWD, path.c_str(), 0).status.st_dev == device) continue;
    path.Clear() << std::string_view(whole.data(), size);
    return;
  }
}

format::DiskFile FileRecord(FileAction action, const FileFacts& file, uint64_t pending = 0) {
  return {action, file.status.st_dev, file.status.st_ino,
          file.status.st_blocks * kBlockSize + pending, file.status.st_nlink};
}

bool IsRepeat(const Call& call) {
  return call.refused.load(std::memory_order_relaxed) && Now() < next_disk_refusal.load();
}

// The scratch's `other_path` has a path on the disk.
void RecordDiskRefusal(Recording& recording, Call& call, format::DiskFull record) {
  record.call = recording.Id(call);
  record.stack = StackOf(recording);
  Path& mount = recording.scratch().path.Clear() << recording.scratch().other_path.view();
  const FileFacts found = CutToExisting(mount);
  if (record.device == 0) record.device = found.status.st_dev;
  struct statfs system = {};
  if (found.status.st_dev == record.device && Sys(SYS_statfs, mount.c_str(), &system) == 0) {
    CutToMount(mount, record.device, recording.scratch().other_path.view());
    record.mount = mount.view();
    record.bytes = system.f_blocks * system.f_bsize;
    record.used_bytes = (system.f_blocks - system.f_bfree) * system.f_bsize;
    record.inodes = system.f_files;
    record.free_inodes = system.f_ffree;
  }
  recording.Write(record);
  call.refused.store(true, std::memory_order_relaxed);
  full_device.store(record.device);
  const uint64_t now = Now();
  next_disk_refusal.store(now + kBetweenDiskRefusals);
  if (now < next_disk_snapshot.load()) return;
  next_disk_snapshot.store(now + kBetweenDiskSnapshots);
  AwaitSnapshot(format::SnapshotRequest::kDiskFull);
}

}  // namespace

bool RecordWrittenFile(Recording& recording, const FileFacts& file, int at, const char* path) {
  format::DiskFile record = FileRecord(FileAction::kOpened, file);
  record.stack = StackOf(recording);
  Path& name = recording.scratch().other_path.Clear();
  AppendAbsolute(name, at, path);
  // With O_TMPFILE the path is itself the folder.
  if (file.status.st_nlink == 0) name << "/";
  record.name = {name.view()};
  recording.Write(record);
  RememberDisk(file.status.st_dev, name.view());
  return file.status.st_dev == full_device.load(std::memory_order_relaxed);
}

uint64_t RecordClosingFile(Recording& recording, int fd, uint64_t pending) {
  const FileFacts file = FileFacts::OfFd(fd);
  if (!file.is_on_disk()) return 0;
  recording.Write(FileRecord(FileAction::kClosed, file, pending));
  return file.status.st_dev;
}

void RecordRemovedFile(Recording& recording, const FileFacts& file) {
  if (file.is_on_disk() && file.status.st_nlink == 1)
    recording.Write(FileRecord(FileAction::kRemoved, file));
}

void RecordDiskFullAt(Call& call, int error, int at, const char* path, uint64_t size) {
  if (!IsLackOfRoom(error) || IsRepeat(call)) return;
  Recording recording;
  if (!recording) return;
  Scratch& scratch = recording.scratch();
  AppendAbsolute(scratch.other_path.Clear(), at, path);
  if (CutToExisting(scratch.path.Clear() << scratch.other_path.view()).on_shm) return;
  RecordDiskRefusal(
      recording, call,
      {.error = static_cast<uint64_t>(error), .size = size, .name = scratch.other_path.view()});
}

void RecordDiskFullOn(Call& call, int error, int fd, uint64_t size) {
  if (!IsLackOfRoom(error) || IsRepeat(call)) return;
  Recording recording;
  if (!recording) return;
  const FileFacts file = FileFacts::OfFd(fd);
  if (!file.is_on_disk()) return;
  MarkAsOnFullDisk(fd);
  recording.Write(FileRecord(FileAction::kMeasured, file));
  Path& name = recording.scratch().other_path.Clear();
  AppendFdTarget(name, fd);
  RecordDiskRefusal(recording, call,
                    {.error = static_cast<uint64_t>(error),
                     .size = size,
                     .name = name.view(),
                     .device = file.status.st_dev});
}

void RecordDiskFullOnClose(Call& call, int error, uint64_t device) {
  if (!IsLackOfRoom(error) || device == 0 || IsRepeat(call)) return;
  Recording recording;
  if (!recording) return;
  Path& near = recording.scratch().other_path.Clear();
  for (const WrittenDisk& disk : written_disks) {
    if (disk.named.load() && disk.device.load() == device) near << disk.file.view();
  }
  RecordDiskRefusal(recording, call, {.error = static_cast<uint64_t>(error), .device = device});
}

void RecordDiskIfFull(Call& call, uint64_t device) {
  for (const WrittenDisk& disk : written_disks) {
    const uint64_t own = disk.device.load();
    if (!disk.named.load() || (device != 0 && own != device) || own == full_device.load()) continue;
    struct statfs system = {};
    if (Recording recording; recording) {
      Path& path = recording.scratch().path.Clear() << disk.file.view();
      if (CutToExisting(path).status.st_dev == own) Sys(SYS_statfs, path.c_str(), &system);
    }
    if (system.f_blocks != 0 && system.f_bavail == 0) RecordDiskFullOnClose(call, ENOSPC, own);
  }
}

}  // namespace gputrace::interpose
