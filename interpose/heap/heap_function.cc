#include "interpose/heap/heap_function.h"

#include "interpose/facts/mappings.h"
#include "interpose/facts/refusals.h"
#include "interpose/loader/symbols.h"

namespace gputrace::interpose {
namespace {

// Half of the last refused size. A success that large is comparable work; a traceback's small
// allocations are not.
std::atomic<size_t> comparable_size;

}  // namespace

void* HeapFunction::Resolve() {
  const ErrnoKept errno_kept;
  void* bound = nullptr;
  void* found = FindNext(symbol_);
  stands_aside_.store(FindNext("__sanitizer_get_allocated_size") != nullptr);
  return real_.compare_exchange_strong(bound, found) ? found : bound;
}

void HeapFunction::RecordOutcome(bool succeeded, size_t size, const int* error) {
  if (succeeded) {
    if (size >= comparable_size.load()) RecordRecovery(refusals_);
  } else if (size != 0 && (error != nullptr ? *error : errno) != EINVAL) {
    comparable_size.store(size / 2);
    RecordOutOfMemory(refusals_, size);
  }
}

}  // namespace gputrace::interpose
