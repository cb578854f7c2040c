#include "interpose/system/own_mappings.h"

#include <sys/mman.h>

#include <array>
#include <atomic>

#include "interpose/system/kernel.h"
#include "trace_format/layout.h"

namespace gputrace::interpose {
namespace {

// `start` claims it, and `size` publishes it.
struct Listing {
  std::atomic<uintptr_t> start;
  std::atomic<size_t> size;
  Backing backing;
  const char* path;
  uint64_t offset;
};

// About ten are in use. Each lane that is never given back may pin one more.
constinit std::array<Listing, 320> listings = {};
std::atomic<bool> future_locked;

Listing* ListingAt(uintptr_t start) {
  for (Listing& listing : listings) {
    if (listing.start.load() == start) return &listing;
  }
  return nullptr;
}

long MapUnlocked(uintptr_t at, size_t size, int flags, long fd, uint64_t offset) {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  if (!future_locked.load()) {
    const long start =
        Sys(SYS_mmap, at, size, kAccess, flags | (at != 0 ? MAP_FIXED : 0), fd, offset);
    if (start != -EAGAIN) return start;
  }
  // A new mapping is locked, but one that grows stays as it is.
  const long page = Sys(SYS_mmap, 0, PageSize(), kAccess, flags, fd, offset);
  if (page < 0) return page;
  Sys(SYS_munlock, page, PageSize());
  const long start =
      Sys(SYS_mremap, page, PageSize(), size, MREMAP_MAYMOVE | (at != 0 ? MREMAP_FIXED : 0), at);
  if (start < 0) Sys(SYS_munmap, page, PageSize());
  return start;
}

}  // namespace

long MapOwnMemory(size_t size, int flags) {
  size = WholePages(size);
  const long start = MapUnlocked(0, size, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (start >= 0) ListOwn({static_cast<uintptr_t>(start), size});
  return start;
}

long MapOwnFile(const OwnMapping& wanted, long fd) {
  const long start = MapUnlocked(wanted.start, wanted.size, MAP_SHARED, fd, wanted.offset);
  if (start >= 0 && wanted.start == 0) {
    OwnMapping made = wanted;
    made.start = start;
    ListOwn(made);
  }
  return start;
}

bool CoverOwn(uintptr_t start, size_t size) {
  return MapUnlocked(start, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) >= 0;
}

// The list comes first: the addresses may be the program's as soon as they are free.
bool UnmapOwn(const void* start, size_t size, size_t kept) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  Listing* listing = kept != 0 ? ListingAt(address) : nullptr;
  if (kept == 0) UnlistOwn(start);
  if (listing != nullptr) listing->size.store(kept);
  if (Sys(SYS_munmap, address + kept, size - kept) == 0) return true;
  if (listing != nullptr) listing->size.store(size);
  return false;
}

void ListOwn(const OwnMapping& mapping) {
  for (Listing& listing : listings) {
    uintptr_t free = 0;
    if (!listing.start.compare_exchange_strong(free, mapping.start)) continue;
    listing.backing = mapping.backing;
    listing.path = mapping.path;
    listing.offset = mapping.offset;
    listing.size.store(mapping.size);
    return;
  }
}

void UnlistOwn(const void* start) {
  if (Listing* listing = ListingAt(reinterpret_cast<uintptr_t>(start))) {
    listing->size.store(0);
    listing->start.store(0);
  }
}

std::optional<OwnMapping> NextOwnMapping(uintptr_t address) {
  std::optional<OwnMapping> lowest;
  for (const Listing& listing : listings) {
    const OwnMapping found = {listing.start.load(), listing.size.load(), listing.backing,
                              listing.path, listing.offset};
    const bool whole = found.size != 0 && found.start != 0 && listing.start.load() == found.start;
    if (whole && found.end() > address && (!lowest || found.start < lowest->start)) lowest = found;
  }
  return lowest;
}

void SetFutureLocked(bool locked) { future_locked.store(locked); }
bool FutureLocked() { return future_locked.load(); }

}  // namespace gputrace::interpose
