// Another process's memory. Any address is safe to ask for, and what cannot be read is zeros.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tools/system/processor.h"

namespace gputrace::inspect {

using Address = uint64_t;

inline constexpr uint64_t kWord = 8;
inline constexpr uint64_t kPage = 4096;  // The least of any kernel, and the unit of the cache.

constexpr bool LooksLikePointer(uint64_t value) {
  return value >= 16 * kPage && value >> kAddressBits == 0 && value % kWord == 0;
}

struct Region {
  enum class Kind : uint8_t {
    kUnknown,    // Nothing was mapped there when the look began.
    kAnonymous,  // Heaps and stacks.
    kModule,     // A program's or a library's file.
    kForbidden,  // Devices, shared memory and data files. A read might block, or have effects.
  };

  Address start = 0;
  Address end = 0;
  Kind kind = Kind::kUnknown;
};

// A live process, or a copy of one.
class MemorySource {
 public:
  virtual ~MemorySource() = default;
  // How many bytes it could read, from the first on.
  virtual size_t Read(Address address, std::span<char> out) = 0;
};

// Keeps the pages that it has read, so two reads may see the process at different times.
class Memory {
 public:
  static constexpr size_t kMostCachedPages = 32768;

  // `regions` rise, and both must outlive this.
  Memory(MemorySource& source, std::span<const Region> regions, uint64_t most_bytes);

  template <typename T = uint64_t>
  T Read(Address address) {
    T value = {};
    if (address % kPage + sizeof value > kPage) {
      if (!Copy(address, {reinterpret_cast<char*>(&value), sizeof value})) value = {};
    } else if (const char* page = Page(address / kPage)) {
      std::memcpy(&value, page + address % kPage, sizeof value);
    }
    return value;
  }

  bool Copy(Address address, std::span<char> out);
  // As it is now, past the cache.
  bool CopyFresh(Address address, std::span<char> out);
  // Up to its NUL, and at most `longest` bytes.
  std::string CString(Address address, size_t longest);

  // Later reads see the process as it is then.
  void Forget() { ++epoch_; }
  void Forget(Address address, uint64_t size);

  Region RegionOf(Address address) const;
  uint64_t bytes() const { return slots_.size() * kPage; }

 private:
  struct Slot {
    uint64_t page = 0;
    uint32_t epoch = 0;
    bool readable = false;
  };

  // Neighbours stay neighbours, and heaps that are aligned alike do not collide.
  size_t SlotOf(uint64_t page) const { return (page + (page >> 15) * 10133) & (slots_.size() - 1); }

  bool Holds(uint64_t page) const {
    const Slot& slot = slots_[SlotOf(page)];
    return slot.page == page && slot.epoch == epoch_;
  }

  const char* Page(uint64_t page) {
    if (!Holds(page)) Load(page);
    const size_t slot = SlotOf(page);
    return slots_[slot].readable ? &pages_[slot * kPage] : nullptr;
  }

  void Load(uint64_t page);

  MemorySource* source_;
  std::span<const Region> regions_;
  std::vector<Slot> slots_;
  std::unique_ptr<char[]> pages_;
  uint32_t epoch_ = 1;
};

}  // namespace gputrace::inspect
