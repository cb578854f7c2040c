// The input damages a copy of a real Python's memory, which is then looked into.
#include "tests/inspect/heap_image.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const gputrace::inspect::HeapImage kImage;
  kImage.LookAt({data, size});
  return 0;
}
