#include "interpose/heap/redirect.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "interpose/loader/dynamic_symbols.h"
#include "interpose/loader/link_maps.h"

namespace gputrace::interpose {
namespace {

// As the loader left it.
int ProtectionAt(const link_map& map, uintptr_t address) {
  int protection = 0;
  for (const auto& header : ProgramHeaders(map)) {
    const uintptr_t start = map.l_addr + header.p_vaddr;
    const uintptr_t end = start + header.p_memsz;
    if (header.p_type == PT_GNU_RELRO && address >= PageOf(start) && address < PageOf(end)) {
      return PROT_READ;
    }
    if (header.p_type != PT_LOAD || address < start || address >= end) continue;
    protection = PROT_READ | ((header.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                 ((header.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  }
  return protection;
}

bool Store(const link_map& map, uintptr_t address, uintptr_t value) {
  const int protection = ProtectionAt(map, address);
  const auto protect = [&](int to) {
    return (protection & PROT_WRITE) != 0 ||
           Sys(SYS_mprotect, PageOf(address), PageSize(), to) == 0;
  };
  if (protection == 0 || !protect(protection | PROT_WRITE)) return false;
  std::atomic_ref(*reinterpret_cast<uintptr_t*>(address)).store(value);
  protect(protection);
  return true;
}

const HeapHook* FindHook(std::span<const HeapHook> hooks, const char* name) {
  const auto found = std::ranges::find_if(
      hooks, [&](const HeapHook& hook) { return strcmp(hook.function->symbol(), name) == 0; });
  return found != hooks.end() ? &*found : nullptr;
}

bool RedirectSymbols(const link_map& allocator, std::span<const HeapHook> hooks) {
  const DynamicSymbols symbols(allocator);
  const auto for_each_hooked = [&](auto visit) {
    return std::ranges::all_of(symbols.All(), [&](const ElfW(Sym) & symbol) {
      const HeapHook* hook = FindHook(hooks, symbols.NameOf(symbol));
      return hook == nullptr || symbol.st_shndx == SHN_UNDEF || visit(symbol, *hook);
    });
  };
  // Every hook must know its function before any can be called.
  const auto bind = [&](const ElfW(Sym) & symbol, const HeapHook& hook) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) return false;
    hook.function->Bind(reinterpret_cast<void*>(allocator.l_addr + symbol.st_value));
    return true;
  };
  // The loader adds the bias to a symbol's value, and the sum may wrap.
  const auto change = [&](const ElfW(Sym) & symbol, const HeapHook& hook) {
    return Store(allocator, reinterpret_cast<uintptr_t>(&symbol.st_value),
                 reinterpret_cast<uintptr_t>(hook.entry) - allocator.l_addr);
  };
  return !symbols.All().empty() && for_each_hooked(bind) && for_each_hooked(change);
}

// Slots of the GOT, and pointers in data such as a table's default `free`.
bool RedirectUses(const link_map& user, const Module& allocator, std::span<const HeapHook> hooks) {
  const DynamicSymbols symbols(user);
  for (const auto table : symbols.Relocations()) {
    for (const auto& relocation : table) {
      const uintptr_t slot = user.l_addr + relocation.r_offset;
      if (ELF64_R_SYM(relocation.r_info) == 0 || slot % sizeof slot != 0) continue;
      const uintptr_t target = *reinterpret_cast<const uintptr_t*>(slot);
      if (target < allocator.start || target >= allocator.end) continue;
      const HeapHook* hook = FindHook(hooks, symbols.NameOf(ELF64_R_SYM(relocation.r_info)));
      if (hook != nullptr && target == reinterpret_cast<uintptr_t>(hook->function->real()) &&
          !Store(user, slot, reinterpret_cast<uintptr_t>(hook->entry))) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

bool Redirect(const Module& allocator, std::span<const HeapHook> hooks) {
  const auto every_map = [](auto holds) {
    LinkMapWalk walk;
    while (const link_map* map = walk.Next()) {
      if (!holds(*map)) return false;
    }
    return true;
  };
  return every_map([&](const link_map& map) {
           return map.l_addr != allocator.bias || RedirectSymbols(map, hooks);
         }) &&
         every_map([&](const link_map& map) { return RedirectUses(map, allocator, hooks); });
}

}  // namespace gputrace::interpose
