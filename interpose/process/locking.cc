#include "interpose/process/locking.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>

#include "interpose/loader/link_maps.h"
#include "interpose/system/files.h"
#include "interpose/system/own_fds.h"
#include "interpose/system/own_mappings.h"
#include "trace_format/layout.h"

namespace gputrace::interpose {
namespace {

constexpr int kAllOnFault = 4;    // MCL_ONFAULT
constexpr int kRangeOnFault = 1;  // MLOCK_ONFAULT
// The loader's records of this library, and our variables on the first stack, cannot be told from
// the program's. The kernel counts more than this, for the vDSO, that it then does not lock.
constexpr uint64_t kUnlistedPages = 4;

std::atomic<bool> future_was_locked;

struct Extent {
  uintptr_t start = UINTPTR_MAX;
  uintptr_t end = UINTPTR_MAX;
};

Extent OwnImage() {
  Extent image = {.end = 0};
  for (const auto& header : ProgramHeaders(OwnLinkMap())) {
    if (header.p_type != PT_LOAD) continue;
    const uintptr_t start = OwnLinkMap().l_addr + header.p_vaddr;
    image = {std::min(image.start, PageOf(start)),
             std::max(image.end, WholePages(start + header.p_memsz))};
  }
  return image;
}

// The lowest of ours that ends above `address`.
Extent NextOwn(uintptr_t address, const Extent& image) {
  const auto listed = NextOwnMapping(address);
  const Extent next = listed ? Extent{listed->start, listed->end()} : Extent();
  return image.end > address && image.start < next.start ? image : next;
}

void ForEachOwn(const Extent& image, auto visit) {
  for (Extent own = NextOwn(0, image); own.start != UINTPTR_MAX; own = NextOwn(own.end, image)) {
    visit(own);
  }
}

// Each line of the file begins with START-END and a space.
void ForEachMapping(const File& maps, std::span<char> buffer, auto visit) {
  std::array<uintptr_t, 2> bounds = {};
  size_t field = 0;
  for (auto text = maps.Read(buffer); !text.empty(); text = maps.Read(buffer)) {
    for (const char c : text) {
      if (c == '\n') {
        visit(Extent{bounds[0], bounds[1]});
        bounds = {};
        field = 0;
      } else if (field < bounds.size() && (c == '-' || c == ' ')) {
        ++field;
      } else if (field < bounds.size()) {
        bounds[field] = bounds[field] * 16 + (c <= '9' ? c - '0' : c - 'a' + 10);
      }
    }
  }
}

// As mlockall does, it ignores what cannot be locked or read in.
void LockAllButOwn(const File& maps, std::span<char> buffer, const Extent& image, int flags) {
  ForEachMapping(maps, buffer, [&](const Extent& mapping) {
    for (uintptr_t at = mapping.start; at < mapping.end;) {
      const Extent own = NextOwn(at, image);
      const uintptr_t end = std::min(mapping.end, own.start);
      if (at < end && (flags & kAllOnFault) != 0) Sys(SYS_mlock2, at, end - at, kRangeOnFault);
      if (at < end && (flags & kAllOnFault) == 0) Sys(SYS_mlock, at, end - at);
      at = own.end;
    }
  });
}

// It runs with fds of its own.
LockOutcome LockOneByOne(const Extent& image, int flags) {
  std::array<char, 2048> buffer = {};
  uint64_t size = NumberIn(File("/proc/self/statm", O_RDONLY).Read(buffer)) * PageSize();
  ForEachOwn(image, [&](const Extent& own) { size -= std::min(size, own.end - own.start); });
  rlimit limit = {};
  Sys(SYS_getrlimit, RLIMIT_MEMLOCK, &limit);
  const File maps("/proc/self/maps", O_RDONLY);
  if (size == 0 || !maps.ok() || size - kUnlistedPages * PageSize() > limit.rlim_cur)
    return {-1, size};
  // First, so that what other threads map meanwhile is locked too.
  if ((flags & MCL_FUTURE) != 0) {
    Sys(SYS_mlockall, flags & ~MCL_CURRENT);
  } else if (future_was_locked.load()) {
    Sys(SYS_munlockall);  // Nothing else ends that.
  }
  LockAllButOwn(maps, buffer, image, flags);
  return {0, 0};
}

}  // namespace

void ExpectLockOfEverything(int flags) {
  future_was_locked.store(FutureLocked());
  if ((flags & MCL_FUTURE) != 0) SetFutureLocked(true);
}

LockOutcome FinishLockOfEverything(int result, int flags) {
  LockOutcome outcome = {result, 0};
  if ((flags & MCL_CURRENT) != 0 && (result == 0 || errno == ENOMEM)) {
    const Extent image = OwnImage();
    auto lock = [&] { outcome = LockOneByOne(image, flags); };
    if (result != 0) WithOwnFds(lock);
    ForEachOwn(image, [](const Extent& own) { Sys(SYS_munlock, own.start, own.end - own.start); });
  }
  SetFutureLocked(outcome.result == 0 ? (flags & MCL_FUTURE) != 0 : future_was_locked.load());
  return outcome;
}

}  // namespace gputrace::interpose
