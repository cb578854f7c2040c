#include "interpose/log/log_file.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "interpose/log/budget.h"
#include "interpose/run/run_folder.h"
#include "interpose/signals/mapped_access.h"
#include "interpose/system/clock.h"
#include "interpose/system/own_fds.h"
#include "interpose/system/own_mappings.h"
#include "interpose/system/storage.h"
#include "trace_format/names.h"

namespace gputrace::interpose {
namespace {

// A file begins with one page, which is all that a short process needs. Its steps then double.
constexpr uint64_t kLeastStep = 16 << 10;
constexpr uint64_t kMaxStep = 1 << 20;
constexpr uint64_t kWindowSize = 256 << 20;
constexpr uint64_t kWindowSizeUnderLimit = 2 << 20;
// Written pages further back than this are dropped from the process's resident set.
constexpr uint64_t kResidentSize = 2 << 20;
constexpr int kTriesToBegin = 3;

bool AddressSpaceIsLimited() {
  rlimit limit = {};
  return Sys(SYS_getrlimit, RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

long LogFile::Create(std::string_view folder, const format::FileHeader& header) {
  format::FileName name;
  format::AppendTraceName(name, header);
  path_.Clear() << folder << "/" << name.view();
  if (path_.overflowed()) return -ENAMETOOLONG;
  const MappedAccess access;
  end_ = sizeof header;
  file_size_ = 0;
  const format::Stop no_room = AwaitRoomToStart(header);
  if (no_room != format::Stop::kNone && !FirstToBeTurnedAway()) return -kOverBudget;

  long result = 0;
  long page = -1;
  auto create = [&] {
    const File file(path(), O_RDWR | O_CREAT | O_EXCL);
    result = file.ok() ? page = Map(file, 0, PageSize()) : file.fd();
    if (result >= 0) result = MapWindow(file);
  };
  create();
  if (result == -EMFILE) WithOwnFds(create);
  if (result == 0) {
    // A file that is truncated just now fails as on a full disk, but has lost its length.
    int tries = 0;
    do {
      result = GrowTo(PageSize());
    } while (result == -ENOSPC && SizeOf(path()) < PageSize() && ++tries < kTriesToBegin);
  }
  if (page >= 0) header_ = reinterpret_cast<format::FileHeader*>(page);
  if (result != 0) {
    Abandon(false);
    if (result != -EEXIST) Sys(SYS_unlinkat, AT_FDCWD, path(), 0);
    return result;
  }
  // A reader takes a file without its magic for one that is still being created.
  format::FileHeader unmarked = header;
  unmarked.checksum = header.ExpectedChecksum();
  unmarked.end = end_;
  memcpy(first_header_.data(), &unmarked, sizeof unmarked);
  unmarked.magic = {};
  *header_.load() = unmarked;
  std::atomic_thread_fence(std::memory_order_release);
  header_.load()->magic = header.magic;
  if (no_room != format::Stop::kNone) Stop(no_room, kOverBudget);
  return 0;
}

long LogFile::Map(const File& file, uint64_t offset, uint64_t size) const {
  return MapOwnFile({0, size, Backing::kTrace, path(), offset}, file.fd());
}

long LogFile::MapWindow(const File& file) {
  if (!file.ok()) return file.fd();
  uint64_t size = AddressSpaceIsLimited() ? kWindowSizeUnderLimit : kWindowSize;
  long start = Map(file, PageOf(end_), size);
  if (start < 0) start = Map(file, PageOf(end_), size = kWindowSizeUnderLimit);
  if (start < 0) return start;
  Sys(SYS_madvise, start, size, MADV_RANDOM);  // Reading ahead would only fill holes with zeros.
  if (window_.start != nullptr) {
    // With every slot taken, the oldest window stays mapped for good.
    *std::min_element(old_windows_.begin(), old_windows_.end(),
                      [](const Window& a, const Window& b) {
                        return a.offset + a.size < b.offset + b.size;
                      }) = window_;
  }
  window_ = {reinterpret_cast<char*>(start), PageOf(end_), size};
  resident_from_ = window_.offset;
  return 0;
}

long LogFile::GrowTo(uint64_t size) {
  long result = Resize(path(), size);
  if (result == 0)
    result = Populate(window_.start + (file_size_ - window_.offset), size - file_size_);
  if (result == 0) file_size_ = size;
  return result;
}

long LogFile::Grow(uint64_t needed) {
  const uint64_t least = WholePages(needed);
  const uint64_t step = std::min(std::clamp(file_size_, kLeastStep, kMaxStep), LargestStep());
  const uint64_t wanted = std::clamp(file_size_ + step, least, window_.offset + window_.size);
  long result = 0;
  for (const uint64_t size : {wanted, least}) {
    const uint64_t more = size - file_size_;
    result = TakeFromBudget(more) ? GrowTo(size) : -kOverBudget;
    if (result == 0) break;
    if (result != -kOverBudget) ReturnToBudget(more);
  }
  if (PageOf(end_) > resident_from_ + kResidentSize) {
    const uint64_t size = PageOf(end_) - resident_from_ - kResidentSize / 2;
    Sys(SYS_madvise, window_.start + (resident_from_ - window_.offset), size, MADV_DONTNEED);
    resident_from_ += size;
  }
  return result;
}

bool LogFile::NeedsWindow(uint32_t size) const {
  return end_ + size > window_.offset + window_.size;
}

bool LogFile::DropWindows(bool current_too, bool (*in_use)(const char*, const char*)) {
  bool busy = false;
  const auto drop = [&](Window& window) {
    if (window.start == nullptr) return;
    if (in_use(window.start, window.start + window.size)) {
      busy = true;
      return;
    }
    // Forgotten first: a child forked in between would unmap whatever had taken its place.
    const Window old = std::exchange(window, {});
    UnmapOwn(old.start, old.size);
  };
  for (Window& window : old_windows_) drop(window);
  if (current_too) drop(window_);
  return busy;
}

bool LogFile::FindTruncated() const {
  struct stat found = {};
  const bool truncated = Sys(SYS_newfstatat, AT_FDCWD, path(), &found, AT_SYMLINK_NOFOLLOW) == 0 &&
                         S_ISREG(found.st_mode) &&
                         static_cast<uint64_t>(found.st_size) < file_size_;
  if (truncated) NoteLoss(Loss::kTruncated);
  return truncated;
}

void LogFile::MarkLost() {
  const File file(path(), O_RDWR | O_NOFOLLOW);
  format::FileHeader header;
  memcpy(&header, first_header_.data(), sizeof header);
  Sys(SYS_pread64, file.fd(), &header.reclaimed, sizeof header.reclaimed,
      offsetof(format::FileHeader, reclaimed));
  const bool truncated = log_loss.load() == Loss::kTruncated;
  header.end = end_;
  header.lost_records = 1;
  header.stop = truncated ? format::Stop::kTruncated : format::Stop::kCannotGrow;
  header.stop_error = truncated ? ENODATA : ENOSPC;
  if (Sys(SYS_pwrite64, file.fd(), &header, sizeof header, 0) == -EFBIG) DiscardSignal(SIGXFSZ);
}

// Going on after a hole would show what was released during it as leaked.
void LogFile::Stop(format::Stop why, int error) {
  format::FileHeader* header = header_.load();
  if (header == nullptr || log_stopped.exchange(true)) return;
  header->stop_error = error;
  std::atomic_ref(header->stop).store(why);
}

format::SegmentHeader* LogFile::Allocate(uint32_t size) {
  if (header_ == nullptr || LogStopped()) return nullptr;
  long result = 0;
  if (NeedsWindow(size) || end_ + size > file_size_) FollowRun(path_);
  if (NeedsWindow(size)) {
    result = -EAGAIN;
    auto map = [&] { result = MapWindow(File(path(), O_RDWR | O_NOFOLLOW)); };
    WithOwnFds(map);
  }
  if (result == 0 && end_ + size > file_size_) {
    // Growing a file that was truncated would hide that under zeros.
    if (!FindTruncated()) result = Grow(end_ + size);
    if (LogStopped() || (result == -ENOSPC && FindTruncated())) return nullptr;
  }
  if (result != 0) {
    error_.store(static_cast<int>(-result));
    if (result == -EAGAIN || result == -ENOMEM || result == -ENFILE) return nullptr;
    if (result == -kOverBudget && RoomMayCome()) return nullptr;
    Stop(result == -kOverBudget ? GiveUpOnBudget() : format::Stop::kCannotGrow, error());
    return nullptr;
  }
  format::SegmentHeader fields = {.size = size, .start_time = Now()};
  fields.check = fields.ExpectedCheck();
  auto* segment = new (window_.start + (end_ - window_.offset)) format::SegmentHeader(fields);
  end_ += size;
  std::atomic_ref(header_.load()->end).store(end_, std::memory_order_release);
  return segment;
}

void LogFile::FitAddressLimit() {
  if (window_.start == nullptr || !AddressSpaceIsLimited()) return;
  // No writer is past the end of the file.
  const uint64_t kept = std::max(file_size_ - window_.offset, kWindowSizeUnderLimit);
  if (kept >= window_.size) return;
  const uint64_t size = std::exchange(window_.size, kept);
  if (!UnmapOwn(window_.start, size, kept)) window_.size = size;
}

void LogFile::Abandon(bool still_written) {
  const auto abandon = [&](Window& window) {
    if (window.start != nullptr && still_written) {
      CoverOwn(reinterpret_cast<uintptr_t>(window.start), window.size);
    } else if (window.start != nullptr) {
      UnmapOwn(window.start, window.size);
    }
    window = {};
  };
  for (Window& window : old_windows_) abandon(window);
  abandon(window_);
  Window page = {.start = reinterpret_cast<char*>(header_.exchange(nullptr)), .size = PageSize()};
  still_written |= counting_.load() != 0;
  abandon(page);
  log_loss.store(Loss::kNone);
  log_stopped.store(false);
}

void LogFile::CountLost() {
  if (log_loss.load() != Loss::kNone) return;
  const MappedAccess access;
  counting_.fetch_add(1);
  if (format::FileHeader* header = header_.load())
    std::atomic_ref(header->lost_records).fetch_add(1);
  counting_.fetch_sub(1);
}

}  // namespace gputrace::interpose
