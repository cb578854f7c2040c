// The input is a first line, an offset, and a table that is read as each version's.
#include "cpython/line_table.h"

#include <array>
#include <cstdlib>
#include <cstring>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::array<uint32_t, 2> numbers = {};
  if (size < sizeof numbers) return -1;
  memcpy(numbers.data(), data, sizeof numbers);
  const std::string_view table(reinterpret_cast<const char*>(data) + sizeof numbers,
                               size - sizeof numbers);
  for (const uint32_t version : {0x03080000, 0x030a0000, 0x030b0000}) {
    if (gputrace::PythonLine(version, table, numbers[0], numbers[1]) > INT32_MAX) std::abort();
  }
  return 0;
}
