#include "interpose/signals/mend.h"

#include "interpose/state/log.h"
#include "interpose/system/kernel.h"
#include "interpose/system/own_mappings.h"
#include "interpose/system/storage.h"

namespace gputrace::interpose {

// Private memory needs neither disk nor file, but takes a call that fails at the process's limits.
// Giving the file its length back works there, and keeps the control page shared.
bool MendOwnMapping(uintptr_t address) {
  const auto own = NextOwnMapping(address);
  if (!own || own->start > address || own->backing == Backing::kMemory) return false;
  const SignalsBlocked blocked;
  const uintptr_t page = PageOf(address);
  const uint64_t offset = own->offset + (page - own->start);
  const bool truncated = SizeOf(own->path) <= offset;
  const auto regrow = [&] {
    if (truncated) Resize(own->path, offset + PageSize());
    return Populate(reinterpret_cast<char*>(page), PageSize()) == 0;
  };
  if (own->backing == Backing::kControl) return regrow() || CoverOwn(page, PageSize());
  if (!truncated && regrow()) return true;  // The trouble has passed.
  NoteLoss(truncated ? Loss::kTruncated : Loss::kNoRoom);
  return CoverOwn(own->start, own->size) || regrow() || CoverOwn(page, PageSize());
}

}  // namespace gputrace::interpose
