// Figures and names as reports write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tools/ledger/ledger.h"

namespace gputrace {

std::string Count(uint64_t count);                         // 1,018
std::string Count(uint64_t count, std::string_view what);  // 1 socket; 2 sockets
std::string Plural(std::string_view what);
std::string Bytes(uint64_t bytes);                    // 63.2 MiB
std::string Quantity(uint64_t value, bool in_bytes);  // Either of those.
std::string Duration(Time time);                      // 1.8 s
std::string Percent(uint64_t part, uint64_t whole);   // 0% if there is no whole
std::string CallName(std::string_view call);          // open, for __open64_2
std::string ErrorName(int error);                     // EMFILE
std::string SignalName(int signal);                   // SIGKILL
std::string PythonVersion(uint32_t hex);              // 3.11.2
std::string Describe(TensorRole role);                // optimizer state
std::string Describe(const Raised& raised);           // KeyError: 'lr'
std::string Describe(const Ending& ending);           // was killed by SIGKILL
std::string HowItEnded(int wait_status);

}  // namespace gputrace
