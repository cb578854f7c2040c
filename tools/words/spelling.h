// What a user probably meant by a name that does not exist.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace {

// The name that `word` begins or is a few slips from, in either case. The first wins a tie.
std::optional<std::string> Closest(std::string_view word, const std::vector<std::string>& names);

}  // namespace gputrace
