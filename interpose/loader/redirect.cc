#include "interpose/loader/redirect.h"

#include <linux/futex.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "interpose/arch/registers.h"
#include "interpose/arch/trampolines.h"
#include "interpose/loader/dynamic_symbols.h"
#include "interpose/loader/link_maps.h"
#include "interpose/loader/modules.h"
#include "interpose/loader/symbols.h"
#include "interpose/state/thread.h"
#include "interpose/system/errno_kept.h"
#include "interpose/system/intern_table.h"
#include "interpose/system/rare_lock.h"

namespace gputrace::interpose {
namespace {

constexpr uint64_t kNothingToRedirect = 1;
constexpr const char* kFirstVersion = "GPUTRACE";  // Of exports.map.

RareLock lock;
// For each module that is done, a slot that shows it: a library that is loaded anew often gets the
// same addresses.
InternTable<4096> witnesses;
std::atomic<uint32_t> loads;
std::atomic<uint64_t> state_when_done;
constinit thread_local uintptr_t load_return_address = 0;
constinit thread_local uint32_t own_load = 0;

struct Range {
  bool Holds(uintptr_t address) const { return address >= start && address < end; }

  uintptr_t start = 0;
  uintptr_t end = 0;
};

// The kernel adds 0 to the word, and fails where a store would fault.
bool Writable(uintptr_t address) {
  return Sys(SYS_futex, address, FUTEX_WAKE_OP_PRIVATE, 0, 0, address,
             FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

std::atomic_ref<uintptr_t> SlotAt(uintptr_t address) {
  return std::atomic_ref(*reinterpret_cast<uintptr_t*>(address));
}

uintptr_t Word(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

struct Layout {
  explicit Layout(const link_map& map) {
    for (const auto& header : ProgramHeaders(map)) {
      const Range range = {map.l_addr + header.p_vaddr,
                           map.l_addr + header.p_vaddr + header.p_memsz};
      if (header.p_type == PT_GNU_RELRO) {
        sealed = {PageOf(range.start), PageOf(range.end)};
      } else if (header.p_type == PT_LOAD) {
        whole = {whole.end == 0 ? range.start : whole.start, range.end};
      }
    }
  }

  Range whole;
  Range sealed;  // The loader makes it read-only as the last step of relocating.
};

struct Redirection {
  uintptr_t hook = 0;
  uintptr_t real = 0;  // What the hook will call.
};

// The hook that the loader would have bound this reference to, had the library come first.
Redirection RedirectionOf(const DynamicSymbols& own, const char* name, const char* version,
                          uintptr_t user) {
  if (strcmp(name, "dlopen") == 0) {
    return {reinterpret_cast<uintptr_t>(&gputrace_dlopen), Word(FindNext(name))};
  }
  if (const void* hook = own.Find(name, DynamicSymbols::kNoSuchVersion)) {
    return {Word(hook), Word(FindNext(name))};
  }
  const void* hook = own.Find(name, version != nullptr ? version : kFirstVersion);
  if (hook == nullptr) return {};
  const bool of_libc = version != nullptr && std::string_view(version).starts_with("GLIBC_");
  return {Word(hook), Word(of_libc ? FindNext(name, version) : FindForCaller(name, version, user))};
}

class Importer {
 public:
  Importer(const link_map& map, const DynamicSymbols& own) : map_(map), own_(own) {}

  // Returns a witness, or 0 if the module is not ready.
  uint64_t Redirect() {
    const Range& sealed = layout_.sealed;
    if (layout_.whole.end == 0 || (sealed.start < sealed.end && Writable(sealed.start))) return 0;
    // Bound slots come first, since they show whether the unbound ones can be foretold.
    ForEachImport(false);
    if (has_unbound_ && !binds_otherwise_) ForEachImport(true);
    if (unsealed_) Sys(SYS_mprotect, sealed.start, sealed.end - sealed.start, PROT_READ);
    return witness_;
  }

 private:
  void ForEachImport(bool unbound) {
    for (const auto& table : symbols_.Relocations()) {
      for (const ElfW(Rela) & relocation : table) Consider(relocation, unbound);
    }
  }

  void Consider(const ElfW(Rela) & relocation, bool unbound) {
    const uint32_t type = ELF64_R_TYPE(relocation.r_info);
    const uint32_t index = ELF64_R_SYM(relocation.r_info);
    const uintptr_t slot = map_.l_addr + relocation.r_offset;
    if (index == 0 || relocation.r_addend != 0 || slot % sizeof slot != 0 ||
        (type != kCallSlot && (unbound || (type != kAddressSlot && type != kPointerInData))) ||
        !symbols_.MayBeFunction(index)) {
      return;
    }
    const char* name = symbols_.NameOf(index);
    if (strcmp(name, "dlopen") != 0 && own_.Find(name, DynamicSymbols::kAnyVersion) == nullptr) {
      return;
    }
    const auto [hook, real] =
        RedirectionOf(own_, name, symbols_.VersionNeeded(index), layout_.whole.start);
    if (hook == 0 || real == 0 || !Readable(slot)) return;
    const uintptr_t bound = SlotAt(slot).load();
    if (bound == hook || bound == real) return Replace(slot, bound, hook, type);
    if (type != kCallSlot) return;
    // An unbound slot points into its own module's stubs. RTLD_DEEPBIND may bind it to another
    // allocator than ours, and half of each would be fatal.
    const uintptr_t defined = Word(symbols_.Find(name));
    if (!layout_.whole.Holds(bound) || (defined != 0 && defined != real)) {
      binds_otherwise_ = true;
    } else if (unbound) {
      Replace(slot, bound, hook, type);
    } else {
      has_unbound_ = true;
    }
  }

  void Replace(uintptr_t slot, uintptr_t bound, uintptr_t hook, uint32_t type) {
    const Range& sealed = layout_.sealed;
    if (bound != hook) {
      if (sealed.Holds(slot) && !unsealed_) {
        unsealed_ =
            Sys(SYS_mprotect, sealed.start, sealed.end - sealed.start, PROT_READ | PROT_WRITE) == 0;
      }
      if (!Writable(slot) || !SlotAt(slot).compare_exchange_strong(bound, hook)) return;
    }
    if (type != kPointerInData) witness_ = slot;
  }

  const link_map& map_;
  const DynamicSymbols& own_;
  DynamicSymbols symbols_{map_};
  Layout layout_{map_};
  uint64_t witness_ = kNothingToRedirect;
  bool unsealed_ = false;
  bool has_unbound_ = false;
  bool binds_otherwise_ = false;
};

uint64_t IdentityOf(const link_map& map) {
  uint64_t hash = Mix(Mix(Mix(0, Word(&map)), map.l_addr), Word(map.l_ld));
  for (const char* c = map.l_name; c != nullptr && *c != '\0'; ++c) hash = Mix(hash, *c);
  return hash;
}

bool IsDone(const link_map& map, const Range& own) {
  const uint64_t witness = witnesses.Find(IdentityOf(map));
  return witness == kNothingToRedirect || (Readable(witness) && own.Holds(SlotAt(witness).load()));
}

enum class Which { kNew, kDone };

// Goes no further than `last`. Returns whether none was left for later.
bool Redirect(Which which, const link_map* last = nullptr) {
  const RareLock::Hold hold(lock);
  LinkMapWalk walk;
  if (!hold.held() || Unloading::InProgress()) return false;
  const link_map& own = OwnLinkMap();
  const DynamicSymbols hooks(own);
  const Range own_range = Layout(own).whole;
  bool whole = true;
  while (const link_map* map = walk.Next()) {
    const bool done =
        which == Which::kDone ? witnesses.Find(IdentityOf(*map)) != 0 : IsDone(*map, own_range);
    // Old loaders import malloc, and call it while they hold their locks.
    if (map != &own && map->l_addr != _r_debug.r_ldbase && done == (which == Which::kDone)) {
      const uint64_t witness = Importer(*map, hooks).Redirect();
      if (witness != 0 && witness != witnesses.Find(IdentityOf(*map))) {
        witnesses.Store(IdentityOf(*map), witness);
      }
      whole = whole && witness != 0;
    }
    if (map == last) break;
  }
  return whole;
}

bool OwnLoadIsOver() {
  return !IsUnderWay(load_return_address, thread_state.load_return_slot, Readable);
}

}  // namespace

void RedirectLoaded() { Redirect(Which::kNew); }

void RedirectAgain() { Redirect(Which::kDone); }

// A load that fails unmaps its modules without warning, so those of one in progress are left alone.
void RedirectNew(void (*await_loader)()) {
  const ErrnoKept errno_kept;
  ScanModules();
  const uint64_t now = Mix(Mix(Mix(1, KnownModules().size()), UnloadEpoch()), loads.load());
  if (now == state_when_done.load() && thread_state.load_return_slot == nullptr) return;
  if (thread_state.load_return_slot != nullptr && OwnLoadIsOver()) {
    thread_state.load_return_slot = nullptr;
  }
  const link_map* last = nullptr;
  {
    LinkMapWalk walk;
    if (Unloading::InProgress()) return;
    while (const link_map* map = walk.Next()) last = map;
  }
  await_loader();
  if (Redirect(Which::kNew, last)) state_when_done.store(now);
}

void ExpectLoad(const uintptr_t* slot) {
  own_load = loads.fetch_add(1) + 1;
  // A constructor's dlopen ends before the one that ran it.
  if (thread_state.load_return_slot != nullptr && !OwnLoadIsOver()) return;
  load_return_address = *slot;
  thread_state.load_return_slot = slot;
}

void RedirectAfterOwnLoad() {
  if (thread_state.load_return_slot == nullptr || !OwnLoadIsOver()) return;
  thread_state.load_return_slot = nullptr;
  const ErrnoKept errno_kept;
  // Otherwise another thread's load may be in progress, and that thread will do this after it.
  if (own_load == loads.load()) Redirect(Which::kNew);
}

void ResetRedirectAfterFork() { lock.Reset(); }

}  // namespace gputrace::interpose
