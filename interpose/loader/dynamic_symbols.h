// What one loaded module exports and imports, read from its dynamic section.
#pragma once

#include <link.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "interpose/arch/cpu.h"

namespace gputrace::interpose {

class DynamicSymbols {
 public:
  static constexpr const char* kAnyVersion = "";
  static constexpr const char* kNoSuchVersion = " ";  // Only a definition without one matches it.

  explicit DynamicSymbols(const link_map& map) : map_(map) {
    for (const ElfW(Dyn)* entry = map.l_ld; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_SYMTAB) Locate(*entry, symbols_);
      if (entry->d_tag == DT_STRTAB) Locate(*entry, strings_);
      if (entry->d_tag == DT_GNU_HASH) Locate(*entry, gnu_hash_);
      if (entry->d_tag == DT_HASH) Locate(*entry, sysv_hash_);
      if (entry->d_tag == DT_VERSYM) Locate(*entry, versions_);
      if (entry->d_tag == DT_VERDEF) Locate(*entry, definitions_);
      if (entry->d_tag == DT_VERNEED) Locate(*entry, needs_);
      if (entry->d_tag == DT_SONAME) soname_ = entry->d_un.d_val;
    }
  }

  // With no `version`, the default one.
  void* Find(const char* name, const char* version = nullptr) const {
    if (symbols_ == nullptr || strings_ == nullptr) return nullptr;
    uint32_t index = 0;
    if (gnu_hash_ != nullptr) {
      index = SearchGnu(name, version);
    } else if (sysv_hash_ != nullptr) {
      index = SearchSysv(name, version);
    }
    if (index == 0) return nullptr;
    const uintptr_t address = map_.l_addr + symbols_[index].st_value;
    if (ELF64_ST_TYPE(symbols_[index].st_info) == STT_GNU_IFUNC) return ResolveIndirect(address);
    return reinterpret_cast<void*>(address);
  }

  bool Needs(const DynamicSymbols& other) const {
    if (other.soname_ == 0 || strings_ == nullptr) return false;
    for (const ElfW(Dyn)* entry = map_.l_ld; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_NEEDED &&
          strcmp(strings_ + entry->d_un.d_val, other.strings_ + other.soname_) == 0) {
        return true;
      }
    }
    return false;
  }

  // Those that can name a symbol: of data, then of calls.
  std::array<std::span<const ElfW(Rela)>, 2> Relocations() const {
    std::array<const ElfW(Rela)*, 2> tables = {};
    std::array<size_t, 2> counts = {};
    size_t relative = 0;
    for (const ElfW(Dyn)* entry = map_.l_ld; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_RELA) Locate(*entry, tables[0]);
      if (entry->d_tag == DT_JMPREL) Locate(*entry, tables[1]);
      if (entry->d_tag == DT_RELASZ) counts[0] = entry->d_un.d_val / sizeof(ElfW(Rela));
      if (entry->d_tag == DT_PLTRELSZ) counts[1] = entry->d_un.d_val / sizeof(ElfW(Rela));
      if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
    }
    if (symbols_ == nullptr || strings_ == nullptr || relative > counts[0]) return {};
    return {{{tables[0] + relative, counts[0] - relative}, {tables[1], counts[1]}}};
  }

  // Empty if there are more than about `most`. Only the hash tables tell, and that takes time.
  std::span<const ElfW(Sym)> All(size_t most = SIZE_MAX) const {
    size_t count = 0;
    if (symbols_ == nullptr || strings_ == nullptr) return {};
    if (sysv_hash_ != nullptr) {
      count = sysv_hash_[1];
    } else if (gnu_hash_ != nullptr && gnu_hash_[0] != 0 && gnu_hash_[0] <= most) {
      const uint32_t* buckets = gnu_hash_ + 4 + gnu_hash_[2] * (sizeof(ElfW(Addr)) / 4);
      count = *std::max_element(buckets, buckets + gnu_hash_[0]);
      if (count < gnu_hash_[1]) return {};
      while ((buckets[gnu_hash_[0] + count++ - gnu_hash_[1]] & 1) == 0) {
      }
    }
    return {symbols_, count <= most ? count : 0};
  }

  const char* NameOf(const ElfW(Sym) & symbol) const { return strings_ + symbol.st_name; }
  const char* NameOf(uint32_t index) const { return strings_ + symbols_[index].st_name; }

  bool MayBeFunction(uint32_t index) const {
    const unsigned type = ELF64_ST_TYPE(symbols_[index].st_info);
    return type == STT_FUNC || type == STT_NOTYPE || type == STT_GNU_IFUNC;
  }

  // That a reference to the symbol asks for, or null.
  const char* VersionNeeded(uint32_t index) const {
    if (versions_ == nullptr || versions_[index] <= VER_NDX_GLOBAL) return nullptr;
    for (const char* at = needs_; at != nullptr;) {
      const auto* need = reinterpret_cast<const ElfW(Verneed)*>(at);
      const char* item = at + need->vn_aux;
      for (size_t i = 0; i < need->vn_cnt; ++i) {
        const auto* version = reinterpret_cast<const ElfW(Vernaux)*>(item);
        if (version->vna_other == (versions_[index] & ~kHiddenVersion)) {
          return strings_ + version->vna_name;
        }
        item += version->vna_next;
      }
      at = need->vn_next == 0 ? nullptr : at + need->vn_next;
    }
    return VersionDefined(index);
  }

 private:
  static constexpr ElfW(Half) kHiddenVersion = 0x8000;

  // The loader relocates some of these entries in place, and others never.
  template <typename T>
  void Locate(const ElfW(Dyn) & entry, const T*& table) const {
    const uintptr_t value = entry.d_un.d_ptr;
    table = reinterpret_cast<const T*>(value < map_.l_addr ? value + map_.l_addr : value);
  }

  bool Matches(uint32_t index, const char* name, const char* version) const {
    const ElfW(Sym) & symbol = symbols_[index];
    if (symbol.st_shndx == SHN_UNDEF || strcmp(strings_ + symbol.st_name, name) != 0) return false;
    if (versions_ == nullptr || versions_[index] <= VER_NDX_GLOBAL) return true;
    if (version == nullptr) return (versions_[index] & kHiddenVersion) == 0;
    if (*version == '\0') return true;
    const char* defined = VersionDefined(index);
    return defined != nullptr && strcmp(defined, version) == 0;
  }

  const char* VersionDefined(uint32_t index) const {
    for (const char* at = definitions_; at != nullptr;) {
      const auto* definition = reinterpret_cast<const ElfW(Verdef)*>(at);
      if (definition->vd_ndx == (versions_[index] & ~kHiddenVersion)) {
        const auto* own = reinterpret_cast<const ElfW(Verdaux)*>(at + definition->vd_aux);
        return strings_ + own->vda_name;
      }
      at = definition->vd_next == 0 ? nullptr : at + definition->vd_next;
    }
    return nullptr;
  }

  uint32_t SearchGnu(const char* name, const char* version) const {
    uint32_t hash = 5381;
    for (const char* c = name; *c != '\0'; ++c) hash = hash * 33 + static_cast<uint8_t>(*c);
    const uint32_t bucket_count = gnu_hash_[0];
    const uint32_t first_symbol = gnu_hash_[1];
    const uint32_t* buckets = gnu_hash_ + 4 + gnu_hash_[2] * (sizeof(ElfW(Addr)) / 4);
    if (bucket_count == 0) return 0;
    for (uint32_t index = buckets[hash % bucket_count]; index != 0; ++index) {
      const uint32_t link = buckets[bucket_count + index - first_symbol];
      if ((link | 1) == (hash | 1) && Matches(index, name, version)) return index;
      if ((link & 1) != 0) break;
    }
    return 0;
  }

  uint32_t SearchSysv(const char* name, const char* version) const {
    uint32_t hash = 0;
    for (const char* c = name; *c != '\0'; ++c) {
      hash = (hash << 4) + static_cast<uint8_t>(*c);
      hash = (hash ^ ((hash >> 24) & 0xf0)) & 0x0fffffff;
    }
    const uint32_t bucket_count = sysv_hash_[0];
    if (bucket_count == 0) return 0;
    const uint32_t* chains = sysv_hash_ + 2 + bucket_count;
    uint32_t index = sysv_hash_[2 + hash % bucket_count];
    while (index != 0 && !Matches(index, name, version)) index = chains[index];
    return index;
  }

  const link_map& map_;
  const ElfW(Sym) * symbols_ = nullptr;
  const char* strings_ = nullptr;
  const uint32_t* gnu_hash_ = nullptr;
  const uint32_t* sysv_hash_ = nullptr;
  const ElfW(Half) * versions_ = nullptr;
  const char* definitions_ = nullptr;
  const char* needs_ = nullptr;
  size_t soname_ = 0;
};

}  // namespace gputrace::interpose
