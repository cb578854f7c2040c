#include "interpose/loader/modules.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "interpose/loader/link_maps.h"
#include "interpose/system/kernel.h"
#include "interpose/system/rare_lock.h"

namespace gputrace::interpose {
namespace {

constexpr size_t kMaxPath = 4096;

// What the loader's list says of a module, which is enough to know it again.
struct Presence {
  std::atomic<bool> loaded;
  const link_map* map;
  const void* dynamic;
  uint64_t last_scan;
};

std::array<Module, kMaxModules> modules;
constinit std::array<Presence, kMaxModules> presence = {};
std::atomic<size_t> module_count;

// Under `scan_lock`.
RareLock scan_lock;
std::array<char, 1 << 20> text;
size_t text_used;
uint64_t scans;

// The end of the loader's list at the last scan, by which a change is noticed without a walk.
std::atomic<const link_map*> last_map;
std::atomic<const void*> last_dynamic;

std::string_view Keep(std::string_view head, std::string_view tail = {}) {
  if (head.size() + tail.size() >= text.size() - text_used) return "";
  char* const start = text.data() + text_used;
  memmove(start, head.data(), head.size());
  if (!tail.empty()) memcpy(start + head.size(), tail.data(), tail.size());
  start[head.size() + tail.size()] = '\0';
  text_used += head.size() + tail.size() + 1;
  return {start, head.size() + tail.size()};
}

std::string_view KeepPath(const link_map& map) {
  const std::string_view name = map.l_name == nullptr ? "" : map.l_name;
  if (name.starts_with('/') || text.size() - text_used < 2 * kMaxPath) return Keep(name);
  char* const buffer = text.data() + text_used;
  if (&map == _r_debug.r_map) {
    const long size = Sys(SYS_readlinkat, 0, "/proc/self/exe", buffer, kMaxPath);
    return Keep({buffer, static_cast<size_t>(std::max(size, 0L))});
  }
  if (name.starts_with("linux-") || name.empty()) return Keep(name);  // The vDSO is no file.
  const long size = Sys(SYS_getcwd, buffer, kMaxPath);
  if (size <= 0) return Keep(name);
  buffer[size - 1] = '/';
  return Keep({buffer, static_cast<size_t>(size)}, name);
}

std::string_view BuildId(uintptr_t bias, std::span<const ElfW(Phdr)> headers) {
  for (const auto& header : headers) {
    uintptr_t at = bias + header.p_vaddr;
    if (header.p_type != PT_NOTE || !Readable(at, header.p_memsz)) continue;
    const uintptr_t end = at + header.p_memsz;
    const uintptr_t padding = header.p_align == 8 ? 7 : 3;
    while (at + sizeof(ElfW(Nhdr)) <= end) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(at);
      const uintptr_t value = (at + sizeof *note + note->n_namesz + padding) & ~padding;
      if (value + note->n_descsz > end) break;
      if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
          memcmp(note + 1, "GNU", 4) == 0) {
        return {reinterpret_cast<const char*>(value), note->n_descsz};
      }
      at = (value + note->n_descsz + padding) & ~padding;
    }
  }
  return "";
}

void Add(const link_map& map) {
  const auto headers = ProgramHeaders(map);
  if (headers.empty()) return;
  Module module{.bias = map.l_addr, .start = UINTPTR_MAX};
  for (const auto& header : headers) {
    const uintptr_t at = map.l_addr + header.p_vaddr;
    if (header.p_type == PT_GNU_EH_FRAME) module.eh_frame_header = at;
    if (header.p_type == PT_DYNAMIC) module.dynamic = at;
    if (header.p_type != PT_LOAD) continue;
    module.start = std::min(module.start, at);
    module.end = std::max(module.end, at + header.p_memsz);
  }
  const size_t text_before = text_used;
  module.path = KeepPath(map);
  module.build_id = Keep(BuildId(map.l_addr, headers));

  // A library that is loaded again and again takes one entry for each address it gets.
  const size_t count = module_count.load(std::memory_order_relaxed);
  size_t index = 0;
  for (; index < count; ++index) {
    const Module& old = modules[index];
    if (old.start == module.start && old.end == module.end && old.path == module.path &&
        old.eh_frame_header == module.eh_frame_header && old.build_id == module.build_id &&
        old.dynamic == module.dynamic) {
      break;
    }
  }
  if (index < count || index == kMaxModules) text_used = text_before;
  if (index == kMaxModules) return;
  if (index == count) modules[index] = module;
  presence[index].map = &map;
  presence[index].dynamic = map.l_ld;
  presence[index].last_scan = scans;
  presence[index].loaded.store(true, std::memory_order_release);
  if (index == count) module_count.store(count + 1, std::memory_order_release);
}

// The list keeps its order, so the search for each module starts where the last one ended.
bool Recognise(const link_map& map, size_t& next) {
  const size_t count = module_count.load(std::memory_order_relaxed);
  for (size_t step = 0; step < count; ++step) {
    const size_t index = (next + step) % count;
    Presence& known = presence[index];
    if (known.map == &map && known.dynamic == map.l_ld && known.loaded.load()) {
      known.last_scan = scans;
      next = index + 1;
      return true;
    }
  }
  return false;
}

void Scan() {
  LinkMapWalk walk;
  if (Unloading::InProgress()) return;  // The dlclose hook scans when it is done.
  ++scans;
  const link_map* last = nullptr;
  size_t next = 0;
  while (const link_map* map = walk.Next()) {
    if (!Recognise(*map, next)) Add(*map);
    last = map;
  }
  bool any_gone = false;
  for (size_t i = 0; i < module_count.load(std::memory_order_relaxed); ++i) {
    if (presence[i].last_scan != scans) any_gone |= presence[i].loaded.exchange(false);
  }
  if (any_gone) unload_epoch.fetch_add(1);
  if (last != nullptr) last_dynamic.store(last->l_ld);
  // While the loader is at work its newest entries are not filled in yet: look again next time.
  last_map.store(last != nullptr && last->l_next == nullptr ? last : nullptr);
}

// glibc can unload without dlclose, so the last entry may have been freed, or even reused.
bool ListUnchanged() {
  const auto readable = [](const link_map* map) {
    return Readable(reinterpret_cast<uintptr_t>(map), sizeof *map);
  };
  const link_map* last = last_map.load();
  if (!readable(last) || last->l_next != nullptr || last->l_ld != last_dynamic.load()) return false;
  const link_map* previous = last->l_prev;  // Read once: it may change after the check.
  return readable(previous) && previous->l_next == last;
}

}  // namespace

const Module* FindKnownModule(uintptr_t address) {
  const auto covers = [&](size_t i) {
    return address >= modules[i].start && address < modules[i].end &&
           presence[i].loaded.load(std::memory_order_acquire);
  };
  const size_t count = module_count.load(std::memory_order_acquire);
  if (count > 0 && covers(0)) return modules.data();  // The executable, which has most frames.
  for (size_t i = count; i-- > 1;) {
    if (covers(i)) return &modules[i];
  }
  return nullptr;
}

const Module* FindModule(uintptr_t address) {
  ScanModules();
  return FindKnownModule(address);
}

void ScanModules() {
  // Even the quick look reads entries that a dlclose frees.
  if (const LinkMapWalk walk; Unloading::InProgress() || ListUnchanged()) return;
  const RareLock::Hold hold(scan_lock);
  if (hold.held()) Scan();
}

std::span<const Module> KnownModules() {
  return {modules.data(), module_count.load(std::memory_order_acquire)};
}

std::atomic<uint64_t> unload_epoch;

void ResetModulesAfterFork() {
  scan_lock.Reset();
  ResetWalksAfterFork();
}

void RescanModules() {
  const RareLock::Hold hold(scan_lock);
  last_map.store(nullptr);
  if (hold.held()) Scan();
}

}  // namespace gputrace::interpose
