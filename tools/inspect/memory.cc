#include "tools/inspect/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

namespace gputrace::inspect {

Memory::Memory(MemorySource& source, std::span<const Region> regions, uint64_t most_bytes)
    : source_(&source),
      regions_(regions),
      slots_(std::bit_floor(std::clamp<uint64_t>(most_bytes / kPage, 16, kMostCachedPages))),
      pages_(std::make_unique_for_overwrite<char[]>(bytes())) {
  // Faulting small pages in would take as long as filling them.
  const size_t skipped = -std::bit_cast<uintptr_t>(pages_.get()) % getpagesize();
  madvise(&pages_[skipped], bytes() - getpagesize(), MADV_HUGEPAGE);
}

Region Memory::RegionOf(Address address) const {
  const auto next = std::ranges::upper_bound(regions_, address, {}, &Region::end);
  if (next != regions_.end() && next->start <= address) return *next;
  return {.start = address,
          .end = next == regions_.end() ? Address{1} << kAddressBits : next->start};
}

void Memory::Load(uint64_t page) {
  // A call costs as much as copying a few pages, so a reader that is moving up gets more.
  constexpr size_t kPagesAhead = 8;
  const size_t first = SlotOf(page);
  const Region region = RegionOf(page * kPage);
  size_t wanted = 1;
  if (Holds(page - 1)) {
    while (wanted < kPagesAhead && SlotOf(page + wanted) == first + wanted &&
           (page + wanted) * kPage < region.end && !Holds(page + wanted)) {
      ++wanted;
    }
  }
  const bool allowed = region.kind != Region::Kind::kForbidden && LooksLikePointer(page * kPage);
  const size_t got =
      allowed ? source_->Read(page * kPage, {&pages_[first * kPage], wanted * kPage}) / kPage : 0;
  slots_[first] = {.page = page, .epoch = epoch_, .readable = false};
  for (size_t i = 0; i < got; ++i) {
    slots_[first + i] = {.page = page + i, .epoch = epoch_, .readable = true};
  }
}

bool Memory::Copy(Address address, std::span<char> out) {
  while (!out.empty()) {
    const char* page = Page(address / kPage);
    if (page == nullptr) return false;
    const size_t size = std::min<size_t>(out.size(), kPage - address % kPage);
    std::memcpy(out.data(), page + address % kPage, size);
    address += size;
    out = out.subspan(size);
  }
  return true;
}

bool Memory::CopyFresh(Address address, std::span<char> out) {
  if (address >> kAddressBits != 0) return false;
  for (Address at = address; at < address + out.size();) {
    const Region region = RegionOf(at);
    if (region.kind == Region::Kind::kForbidden || region.end <= at) return false;
    at = region.end;
  }
  return source_->Read(address, out) == out.size();
}

std::string Memory::CString(Address address, size_t longest) {
  std::string text;
  while (text.size() < longest) {
    const char next = Read<char>(address + text.size());
    if (next == '\0') break;
    text += next;
  }
  return text;
}

void Memory::Forget(Address address, uint64_t size) {
  if (size >= bytes()) return Forget();
  for (uint64_t page = address / kPage; page <= (address + size) / kPage; ++page) {
    if (Holds(page)) slots_[SlotOf(page)].epoch = 0;
  }
}

}  // namespace gputrace::inspect
