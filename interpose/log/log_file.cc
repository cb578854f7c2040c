#include "interpose/log/log_file.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "interpose/log/budget.h"
#include "interpose/process/run_folder.h"
#include "interpose/system/clock.h"
#include "interpose/system/own_fds.h"
#include "interpose/system/storage.h"
#include "trace_format/names.h"

namespace gputrace::interpose {
namespace {

using format::AlignUp;

// A file begins with one page, which is all that a short process needs. Its steps then double.
constexpr uint64_t kLeastStep = 16 << 10;
constexpr uint64_t kMaxStep = 1 << 20;
constexpr uint64_t kWindowSize = 256 << 20;
constexpr uint64_t kWindowSizeUnderLimit = 2 << 20;
// Written pages further back than this are dropped from the process's resident set.
constexpr uint64_t kResidentSize = 2 << 20;

std::atomic<bool> all_counts_as_locked;

bool AddressSpaceIsLimited() {
  if (all_counts_as_locked.load()) return true;
  rlimit limit = {};
  return Sys(SYS_getrlimit, RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

constexpr uint64_t PageOf(uint64_t offset) { return offset / kPageSize * kPageSize; }

}  // namespace

void LogFile::ExpectLockOfEverything() { all_counts_as_locked.store(true); }

long LogFile::Create(std::string_view folder, const format::FileHeader& header) {
  format::FileName name;
  format::AppendTraceName(name, header);
  path_.Clear() << folder << "/" << name.view();
  if (path_.overflowed()) return -ENAMETOOLONG;
  end_ = sizeof header;
  file_size_ = 0;
  const format::Stop no_room = AwaitRoomToStart(header);
  if (no_room != format::Stop::kNone && !FirstToBeTurnedAway()) return -kOverBudget;

  long result = 0;
  long page = -1;
  auto create = [&] {
    const File file(path(), O_RDWR | O_CREAT | O_EXCL);
    result = file.ok() ? page = MapShared(file.fd(), 0, kPageSize) : file.fd();
    if (result >= 0) result = MapWindow(file);
  };
  create();
  if (result == -EMFILE) WithOwnFds(create);
  if (result == 0) result = GrowTo(kPageSize);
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
  unmarked.magic = {};
  *header_ = unmarked;
  std::atomic_thread_fence(std::memory_order_release);
  header_->magic = header.magic;
  if (no_room != format::Stop::kNone) Stop(no_room, kOverBudget);
  return 0;
}

long LogFile::MapWindow(const File& file) {
  if (!file.ok()) return file.fd();
  uint64_t size = AddressSpaceIsLimited() ? kWindowSizeUnderLimit : kWindowSize;
  long start = MapShared(file.fd(), PageOf(end_), size);
  if (start < 0) start = MapShared(file.fd(), PageOf(end_), size = kWindowSizeUnderLimit);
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
  const uint64_t least = AlignUp(needed, kPageSize);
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
    Sys(SYS_munmap, old.start, old.size);
  };
  for (Window& window : old_windows_) drop(window);
  if (current_too) drop(window_);
  return busy;
}

// Going on after a hole would show what was released during it as leaked.
void LogFile::Stop(format::Stop why, int error) {
  header_->stop_error = error;
  std::atomic_ref(header_->stop).store(why);
  stopped_.store(why != format::Stop::kNone);
}

format::SegmentHeader* LogFile::Allocate(uint32_t size) {
  if (header_ == nullptr || stopped()) return nullptr;
  long result = 0;
  if (NeedsWindow(size) || end_ + size > file_size_) FollowRun(path_);
  if (NeedsWindow(size)) {
    result = -EAGAIN;
    auto map = [&] { result = MapWindow(File(path(), O_RDWR | O_NOFOLLOW)); };
    WithOwnFds(map);
  }
  if (result == 0 && end_ + size > file_size_) result = Grow(end_ + size);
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
  std::atomic_ref(header_->end).store(end_, std::memory_order_release);
  return segment;
}

void LogFile::FitAddressLimit() {
  if (window_.start == nullptr || !AddressSpaceIsLimited()) return;
  // No writer is past the end of the file.
  const uint64_t kept = std::max(file_size_ - window_.offset, kWindowSizeUnderLimit);
  if (kept >= window_.size) return;
  const uint64_t size = std::exchange(window_.size, kept);
  if (Sys(SYS_munmap, window_.start + kept, size - kept) != 0) window_.size = size;
}

void LogFile::Abandon(bool still_written) {
  const auto abandon = [&](Window& window) {
    if (window.start != nullptr && still_written) {
      Sys(SYS_mmap, window.start, window.size, PROT_READ | PROT_WRITE,
          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    } else if (window.start != nullptr) {
      Sys(SYS_munmap, window.start, window.size);
    }
    window = {};
  };
  for (Window& window : old_windows_) abandon(window);
  abandon(window_);
  Window page = {.start = reinterpret_cast<char*>(header_), .size = kPageSize};
  abandon(page);
  stopped_.store(false);
  header_ = nullptr;
}

void LogFile::CountLost() {
  if (header_ != nullptr) std::atomic_ref(header_->lost_records).fetch_add(1);
}

}  // namespace gputrace::interpose
