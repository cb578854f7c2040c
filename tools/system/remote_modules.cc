#include "tools/system/remote_modules.h"

#include <elf.h>

#include <cstring>

namespace gputrace {
namespace {

// These end walks through tables that are changing, or are not what they seem.
constexpr size_t kMaxEntries = 1 << 12;
constexpr uint64_t kMaxCode = 64 << 20;

}  // namespace

template <typename T>
T RemoteModule::Read(uint64_t address) const {
  T value = {};
  const std::string bytes = memory_->Read(address, sizeof value);
  if (bytes.size() == sizeof value) memcpy(&value, bytes.data(), sizeof value);
  return value;
}

RemoteModule::RemoteModule(const File& memory, const MappedRange& first)
    : memory_(&memory), first_(first) {
  const auto file = Read<Elf64_Ehdr>(first.start);
  if (memcmp(file.e_ident, ELFMAG, SELFMAG) != 0) return;
  uint64_t dynamic = 0;
  for (size_t i = 0; i < file.e_phnum; ++i) {
    const auto header = Read<Elf64_Phdr>(first.start + file.e_phoff + i * sizeof(Elf64_Phdr));
    if (header.p_type == PT_DYNAMIC) dynamic = header.p_vaddr;
    if (header.p_type != PT_LOAD) continue;
    if (end_ == 0) bias_ = first.start - (header.p_vaddr - header.p_offset);
    end_ = bias_ + header.p_vaddr + header.p_memsz;
    if ((header.p_flags & PF_X) != 0) code_ = {bias_ + header.p_vaddr, header.p_filesz};
  }
  for (size_t i = 0; dynamic != 0 && i < kMaxEntries; ++i) {
    const auto entry = Read<Elf64_Dyn>(bias_ + dynamic + i * sizeof(Elf64_Dyn));
    // The loader relocates some of these entries in place, and others never.
    const uint64_t address = entry.d_un.d_ptr + (entry.d_un.d_ptr < bias_ ? bias_ : 0);
    if (entry.d_tag == DT_NULL) break;
    if (entry.d_tag == DT_SYMTAB) symbols_ = address;
    if (entry.d_tag == DT_STRTAB) strings_ = address;
    if (entry.d_tag == DT_GNU_HASH) gnu_hash_ = address;
    if (entry.d_tag == DT_HASH) sysv_hash_ = address;
  }
}

RemoteSymbol RemoteModule::Match(uint32_t index, std::string_view name) const {
  const auto symbol = Read<Elf64_Sym>(symbols_ + index * sizeof(Elf64_Sym));
  const bool same =
      symbol.st_shndx != SHN_UNDEF &&
      memory_->Read(strings_ + symbol.st_name, name.size() + 1) == std::string(name) + '\0';
  return same ? RemoteSymbol{bias_ + symbol.st_value, symbol.st_size} : RemoteSymbol{};
}

RemoteSymbol RemoteModule::Find(std::string_view name) const {
  const uint64_t table = gnu_hash_ != 0 ? gnu_hash_ : sysv_hash_;
  const auto word = [&](uint64_t index) { return Read<uint32_t>(table + index * 4); };
  const uint32_t buckets = table != 0 ? word(0) : 0;
  if (buckets == 0) return {};
  uint32_t gnu = 5381;
  uint32_t sysv = 0;
  for (const char c : name) {
    gnu = gnu * 33 + static_cast<uint8_t>(c);
    sysv = (sysv << 4) + static_cast<uint8_t>(c);
    sysv = (sysv ^ ((sysv >> 24) & 0xf0)) & 0x0fffffff;
  }
  const uint64_t first_bucket = gnu_hash_ != 0 ? 4 + uint64_t{word(2)} * 2 : 2;
  const uint64_t chains = first_bucket + buckets;
  uint32_t index = word(first_bucket + (gnu_hash_ != 0 ? gnu : sysv) % buckets);
  for (size_t step = 0; index != 0 && step < kMaxEntries; ++step) {
    if (const RemoteSymbol found = Match(index, name); found.address != 0) return found;
    if (gnu_hash_ == 0) {
      index = word(chains + index);
    } else {
      index = (word(chains + index - word(1)) & 1) != 0 ? 0 : index + 1;
    }
  }
  return {};
}

uint64_t RemoteModule::FindCode(std::string_view bytes) const {
  const size_t at = memory_->Read(code_.address, std::min(code_.size, kMaxCode)).find(bytes);
  return at == std::string::npos ? 0 : code_.address + at;
}

std::vector<RemoteModule> ModulesOf(const File& memory, const std::vector<MappedRange>& ranges) {
  std::vector<RemoteModule> modules;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const MappedRange& range = ranges[i];
    if (range.offset != 0 || (range.inode == 0 && range.path != "[vdso]")) continue;
    // The kernel leaves a hole in a loader that is aligned for larger pages, and the vDSO fits it.
    if (!modules.empty() && modules.back().Holds(range.start) &&
        modules.back().first().path == range.path) {
      continue;
    }
    // Reading a device's mapping could have effects, and one without code is of no interest.
    bool has_code = false;
    for (size_t next = i; next < ranges.size() && ranges[next].path == range.path; ++next)
      has_code = has_code || ranges[next].access.ends_with("xp");
    if (!has_code) continue;
    if (const RemoteModule module(memory, range); module.is_elf()) modules.push_back(module);
  }
  return modules;
}

}  // namespace gputrace
