// Reading the process's environment, and passing the run on to its children.
#pragma once

#include <string_view>

namespace gputrace::interpose {

// Set for the children of a process that could not trace, so that they do not each say so.
inline constexpr const char* kWarnedVariable = "GPUTRACE_WARNED";

// Ends with a null pointer. It works before libc has initialised.
char** Environment();

// Empty if unset.
std::string_view Setting(std::string_view name);

// Whether `entry` is "name=...".
bool Assigns(const char* entry, std::string_view name);

// Names the run and its absolute folder in the environment, and makes a relative LD_PRELOAD of this
// library absolute, so that children join the run wherever they start.
void PublishEnvironment(bool traced);

// Only the last of those, for a dormant process, which has no run.
void PublishPreload();

// Copies "LD_PRELOAD=...", less this library. `out` needs room for all of it and a NUL.
void CopyPreloadWithoutOwn(std::string_view entry, char* out);

// Takes this library out of the process's own LD_PRELOAD.
void RemovePreload();

}  // namespace gputrace::interpose
