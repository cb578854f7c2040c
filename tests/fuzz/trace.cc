// The input is a run, which is only read and replayed. See inputs.h.
#include <cstdint>

#include "tests/fuzz/checks.h"
#include "tests/fuzz/inputs.h"

namespace gputrace::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto& run = EmptyFolder();
  WriteRun({reinterpret_cast<const char*>(data), size}, run);
  if (const auto trace = OpenTrace({run}); trace.ok()) ReplayAny(*trace, size);
  return 0;
}

}  // namespace gputrace::fuzz
