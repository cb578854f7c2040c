// Environment variables that were probably meant as settings, and have no effect.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace gputrace {

// A sentence for each. A name like none of ours, such as GPUTRACE_HOME, is somebody else's.
std::vector<std::string> MistypedSettings(const std::map<std::string, std::string>& environment);

}  // namespace gputrace
