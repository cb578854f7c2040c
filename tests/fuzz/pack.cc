// The input is a pack. See inputs.h.
#include <cstdint>

#include "tests/fuzz/checks.h"
#include "tests/fuzz/inputs.h"

namespace gputrace::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto pack = EmptyFolder() / "input.gtpack";
  WritePack({reinterpret_cast<const char*>(data), size}, pack);
  const auto trace = OpenTrace({pack});
  if (!trace.ok()) return 0;
  Ledger ledger = ReplayAny(*trace, size);
  // Only a report uses its names, and takes most of the time.
  if (size % 13 == 0) CheckReport(*trace, ledger, size);
  return 0;
}

}  // namespace gputrace::fuzz
