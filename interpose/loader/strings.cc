#include "interpose/loader/strings.h"

#include <cstddef>
#include <cstdint>

#include "interpose/arch/cpu.h"
#include "interpose/loader/dynamic_symbols.h"
#include "interpose/loader/link_maps.h"

namespace gputrace::interpose {
namespace {

// Volatile, or the compiler would turn each loop back into the call that it stands for.
using Byte = volatile unsigned char;

void* PlainMemmove(Byte* to, const Byte* from, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    const size_t at = to < from ? i : size - 1 - i;
    to[at] = from[at];
  }
  return const_cast<unsigned char*>(to);
}

void* PlainMemset(Byte* to, int value, size_t size) {
  for (size_t i = 0; i < size; ++i) to[i] = value;
  return const_cast<unsigned char*>(to);
}

const Byte* PlainMemchr(const Byte* bytes, int value, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (bytes[i] == static_cast<unsigned char>(value)) return bytes + i;
  }
  return nullptr;
}

int PlainMemcmp(const Byte* a, const Byte* b, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (a[i] != b[i]) return a[i] - b[i];
  }
  return 0;
}

int PlainBcmp(const Byte* a, const Byte* b, size_t size) { return PlainMemcmp(a, b, size); }

size_t PlainStrnlen(const Byte* text, size_t most) {
  const Byte* end = PlainMemchr(text, 0, most);
  return end != nullptr ? end - text : most;
}

size_t PlainStrlen(const Byte* text) { return PlainStrnlen(text, SIZE_MAX); }

int PlainStrncmp(const Byte* a, const Byte* b, size_t most) {
  for (size_t i = 0; i < most; ++i) {
    if (a[i] != b[i] || a[i] == 0) return a[i] - b[i];
  }
  return 0;
}

int PlainStrcmp(const Byte* a, const Byte* b) { return PlainStrncmp(a, b, SIZE_MAX); }

size_t PlainStrcspn(const Byte* text, const Byte* ends) {
  size_t size = 0;
  while (text[size] != 0 && PlainMemchr(ends, text[size], PlainStrlen(ends)) == nullptr) ++size;
  return size;
}

}  // namespace

#define FOR_EACH_STRING_FUNCTION(DO) \
  DO(memcpy, PlainMemmove)           \
  DO(memmove, PlainMemmove)          \
  DO(memset, PlainMemset)            \
  DO(memchr, PlainMemchr)            \
  DO(memcmp, PlainMemcmp)            \
  DO(bcmp, PlainBcmp)                \
  DO(strlen, PlainStrlen)            \
  DO(strnlen, PlainStrnlen)          \
  DO(strcspn, PlainStrcspn)          \
  DO(strcmp, PlainStrcmp)            \
  DO(strncmp, PlainStrncmp)

#define DEFINE_STRING_FUNCTION(name, plain)                                  \
  [[gnu::used]] static constinit auto* own_##name asm("own_" #name) = plain; \
  asm(HIDDEN_JUMP_THROUGH(#name, "own_" #name));
FOR_EACH_STRING_FUNCTION(DEFINE_STRING_FUNCTION)

void FindFastStrings() {
  LinkMapWalk walk;
  while (const link_map* map = walk.Next()) {
    const DynamicSymbols exports(*map);
    if (exports.Find("gnu_get_libc_version") == nullptr) continue;
#define BIND_STRING_FUNCTION(name, plain) \
  if (void* found = exports.Find(#name)) own_##name = reinterpret_cast<decltype(own_##name)>(found);
    FOR_EACH_STRING_FUNCTION(BIND_STRING_FUNCTION)
    return;
  }
}

}  // namespace gputrace::interpose
