// The input is a run, of which some report is made. See inputs.h.
#include <cstdint>

#include "tests/fuzz/checks.h"
#include "tests/fuzz/inputs.h"

namespace gputrace::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto& run = EmptyFolder();
  WriteRun({reinterpret_cast<const char*>(data), size}, run);
  const auto trace = OpenTrace({run});
  if (!trace.ok()) return 0;
  Ledger ledger = ReplayAny(*trace, size);
  CheckReport(*trace, ledger, size);
  return 0;
}

}  // namespace gputrace::fuzz
