#include "tools/inspect/native.h"

#include <cctype>

namespace gputrace::inspect {
namespace {

bool InModule(const Memory& memory, Address address) {
  return memory.RegionOf(address).kind == Region::Kind::kModule;
}

// The name in a std::type_info, or nothing.
std::string TypeInfoName(Memory& memory, Address info) {
  if (!LooksLikePointer(info) || !InModule(memory, info) || !InModule(memory, memory.Read(info))) {
    return {};
  }
  const Address text = memory.Read(info + kWord);
  std::string name = InModule(memory, text) ? memory.CString(text, 256) : "";
  if (name.starts_with('*')) name.erase(0, 1);  // One with internal linkage.
  const bool mangled = name.starts_with('N') ||
                       (!name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) != 0);
  return mangled ? name : "";
}

}  // namespace

uint64_t MallocSize(Memory& memory, Address block) {
  constexpr uint64_t kSmallest = 32;
  constexpr uint64_t kLargest = 128 << 10;
  constexpr uint64_t kPreviousInUse = 1;
  constexpr uint64_t kOtherArena = 4;
  const uint64_t size = memory.Read(block - kWord) & ~(kPreviousInUse | kOtherArena);
  if (block % 16 != 0 || size % 16 != 0 || size < kSmallest || size > kLargest) return 0;
  const uint64_t next = memory.Read(block - kWord + size);
  return (next & 0xb) == kPreviousInUse && next >> 40 == 0 ? size - kWord : 0;
}

std::vector<std::string> ClassNames(Memory& memory, Address vtable) {
  constexpr size_t kMostBases = 8;
  std::vector<std::string> names;
  if (!LooksLikePointer(vtable) || !InModule(memory, vtable)) return names;
  for (Address info = memory.Read(vtable - kWord); names.size() < kMostBases;) {
    std::string name = TypeInfoName(memory, info);
    if (name.empty()) break;
    names.push_back(std::move(name));
    // With one base its type_info follows the name. With several, flags and a count come first.
    const uint64_t after = memory.Read(info + 2 * kWord);
    const uint64_t bases = after >> 32;
    info = bases >= 1 && bases <= kMostBases ? memory.Read(info + 3 * kWord) : after;
  }
  return names;
}

}  // namespace gputrace::inspect
