#include "interpose/loader/link_maps.h"

#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <ctime>

#include "interpose/system/kernel.h"

namespace gputrace::interpose {
namespace {

constexpr int kMaxSteps = 1 << 16;  // Ends a walk that a freed entry sent in circles.
constexpr int kMostPagesBeforeTables = 4096;
constexpr int kMaxPauses = 10'000;
constexpr int kMaxPausesOfWalk = 500;
constexpr timespec kPause = {.tv_nsec = 100'000};

std::atomic<int> walks;
std::atomic<int> unloads;
constinit thread_local int own_unloads = 0;
std::atomic<const link_map*> last_permanent;

// The first walk happens in the first hook or the constructor, before main can call dlopen.
const link_map* LastPermanent() {
  const link_map* last = last_permanent.load(std::memory_order_relaxed);
  if (last != nullptr) return last;
  for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
    last = map;
    // A constructor that ran before ours may have loaded more. libc and the loader are needed by
    // this library, so nothing up to the later of them came from dlopen.
    if (map->l_addr == _r_debug.r_ldbase) break;
  }
  last_permanent.store(last, std::memory_order_relaxed);
  return last;
}

bool ReadableAt(const void* address, size_t size) {
  return Readable(reinterpret_cast<uintptr_t>(address), size);
}

// Linkers put these just after the headers, and patchelf moves only some. glibc has relocated them.
uintptr_t FirstTable(const link_map& map) {
  constexpr std::array<int64_t, 5> kTables = {DT_HASH, DT_GNU_HASH, DT_SYMTAB, DT_VERSYM, DT_RELA};
  auto first = reinterpret_cast<uintptr_t>(map.l_ld);
  for (const auto* entry = map.l_ld; ReadableAt(entry, sizeof *entry) && entry->d_tag != DT_NULL;
       ++entry) {
    if (std::ranges::count(kTables, entry->d_tag) != 0 && entry->d_un.d_ptr > map.l_addr)
      first = std::min<uintptr_t>(first, entry->d_un.d_ptr);
  }
  return first;
}

// The count may have been reset since the caller added to it.
void Leave(std::atomic<int>& count) {
  int seen = count.load();
  while (seen > 0 && !count.compare_exchange_weak(seen, seen - 1)) {
  }
}

}  // namespace

LinkMapWalk::LinkMapWalk() { walks.fetch_add(1); }
LinkMapWalk::~LinkMapWalk() { Leave(walks); }

const link_map* LinkMapWalk::Next() {
  while (++steps_ < kMaxSteps) {
    if (current_ == LastPermanent()) permanent_ = false;
    const link_map* next = current_ == nullptr ? _r_debug.r_map : current_->l_next;
    if (next == nullptr || (!permanent_ && !ReadableAt(next, sizeof *next))) return nullptr;
    current_ = next;
    if (permanent_ ? next->l_ld != nullptr : ReadableAt(next->l_ld, sizeof *next->l_ld)) {
      return next;
    }
  }
  return nullptr;
}

void LinkMapWalk::AwaitUnloads() {
  for (int i = 0; i < kMaxPausesOfWalk && own_unloads == 0 && unloads.load() != 0; ++i) {
    Leave(walks);
    Sys(SYS_nanosleep, &kPause, nullptr);
    walks.fetch_add(1);
  }
}

Unloading::Unloading() {
  ++own_unloads;
  unloads.fetch_add(1);
  for (int i = 0; i < kMaxPauses; ++i) {
    if (walks.load() == 0) return;
    Sys(SYS_nanosleep, &kPause, nullptr);
  }
  walks.store(0);  // A signal handler jumped out of one, and waiting again would not help.
}

Unloading::~Unloading() {
  Leave(unloads);
  --own_unloads;
}

bool Unloading::InProgress() { return unloads.load() != 0; }

const link_map& OwnLinkMap() {
  static constinit std::atomic<const link_map*> own;
  const link_map* map = own.load(std::memory_order_relaxed);
  if (map != nullptr) return *map;
  // In a namespace of dlmopen it is not on this list, and stands in for the executable.
  for (map = _r_debug.r_map; map != nullptr && map->l_ld != _DYNAMIC;) map = map->l_next;
  own.store(map != nullptr ? map : _r_debug.r_map, std::memory_order_relaxed);
  return *own.load(std::memory_order_relaxed);
}

bool LoadedLate() {
  for (const link_map* map = _r_debug.r_map; map != &OwnLinkMap(); map = map->l_next) {
    if (map == LastPermanent()) return true;
  }
  return false;
}

void ResetWalksAfterFork() {
  walks.store(0);
  unloads.store(0);
}

std::span<const ElfW(Phdr)> ProgramHeaders(const link_map& map) {
  const auto describes_map = [&](std::span<const ElfW(Phdr)> headers) {
    if (!ReadableAt(headers.data(), headers.size_bytes())) return false;
    for (const auto& header : headers) {
      if (header.p_type == PT_DYNAMIC) {
        return map.l_addr + header.p_vaddr == reinterpret_cast<uintptr_t>(map.l_ld);
      }
    }
    return false;
  };
  std::span<const ElfW(Phdr)> headers;
  if (&map == _r_debug.r_map) {
    headers = {reinterpret_cast<const ElfW(Phdr)*>(getauxval(AT_PHDR)), getauxval(AT_PHNUM)};
    if (describes_map(headers)) return headers;
  }
  const auto begins_at = [&](uintptr_t start) {
    const auto* file = reinterpret_cast<const ElfW(Ehdr)*>(start);
    if (!ReadableAt(file, sizeof *file) || memcmp(file->e_ident, ELFMAG, SELFMAG) != 0)
      return false;
    headers = {reinterpret_cast<const ElfW(Phdr)*>(start + file->e_phoff), file->e_phnum};
    return describes_map(headers);
  };
  if (begins_at(map.l_addr)) return headers;
  // It was linked for an address other than 0, as are PyTorch's libraries for Arm.
  uintptr_t page = PageOf(FirstTable(map));
  for (int i = 0; i < kMostPagesBeforeTables && page > map.l_addr; ++i, page -= PageSize()) {
    if (begins_at(page)) return headers;
  }
  return {};
}

}  // namespace gputrace::interpose
