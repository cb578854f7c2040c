// What the SIGBUS handler does about a fault in one of the run's files.
#pragma once

#include <cstdint>

namespace gputrace::interpose {

// Makes the address usable, so that the access can be made again. False if it is the program's.
bool MendOwnMapping(uintptr_t address);

}  // namespace gputrace::interpose
