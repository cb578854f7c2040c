#include "interpose/hooks/wrapped.h"

#include <cstring>

#include "interpose/loader/modules.h"
#include "interpose/loader/symbols.h"
#include "interpose/system/intern_table.h"

// The linker's marks around the section that WRAP adds to.
extern "C" [[gnu::visibility("hidden")]] gputrace::interpose::Wrapped* const kFirstWrapped[] asm(
    "__start_gputrace_wrapped");
extern "C" [[gnu::visibility("hidden")]] gputrace::interpose::Wrapped* const kEndOfWrapped[] asm(
    "__stop_gputrace_wrapped");

namespace gputrace::interpose {
namespace {

InternTable<256> bindings;

}  // namespace

void* Wrapped::Wrap(void* real) {
  const Module* module = FindModule(reinterpret_cast<uintptr_t>(real));
  if (module == FindKnownModule(reinterpret_cast<uintptr_t>(&FindWrapped))) return real;
  for (const bool reclaim : {false, true}) {
    for (size_t slot = 0; slot < kSlots; ++slot) {
      void* bound = RealOf(slot);
      const bool free = bound == nullptr ||
                        (reclaim && FindKnownModule(reinterpret_cast<uintptr_t>(bound)) == nullptr);
      if ((free && real_[slot].compare_exchange_strong(bound, real)) || bound == real) {
        return wrappers_()[slot];
      }
    }
  }
  return real;
}

void* Wrapped::Bind(const char* version, void* caller) const {
  const auto word = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const uint64_t hash =
      Mix(Mix(Mix(Mix(0, word(this)), word(version)), word(caller)), UnloadEpoch());
  if (const uint64_t known = bindings.Find(hash)) return reinterpret_cast<void*>(known);
  const ErrnoKept errno_kept;
  void* real = FindForCaller(symbol_, version, word(caller));
  if (real != nullptr) bindings.Store(hash, word(real));
  return real;
}

std::span<Wrapped* const> AllWrapped() { return {kFirstWrapped, kEndOfWrapped}; }

Wrapped* FindWrapped(const char* symbol) {
  if (strncmp(symbol, "cu", 2) != 0 && strncmp(symbol, "nccl", 4) != 0) return nullptr;
  for (Wrapped* wrapped : AllWrapped()) {
    if (strcmp(wrapped->symbol(), symbol) == 0) return wrapped;
  }
  return nullptr;
}

}  // namespace gputrace::interpose
