// Decodes CPython's line tables, which a trace stores raw.
#pragma once

#include <cstdint>
#include <string_view>

namespace gputrace {

// The source line of the instruction `offset` bytes into a code object's bytecode, or 0 if the
// table gives it none. `python_version` is as PY_VERSION_HEX. Any bytes are safe as `table`.
uint32_t PythonLine(uint32_t python_version, std::string_view table, uint32_t first_line,
                    uint32_t offset);

}  // namespace gputrace
