// For one rule that serves several types of record.
#pragma once

#include <type_traits>

namespace gputrace {

template <typename Record, typename... Types>
concept AnyOf = (std::is_same_v<Record, Types> || ...);

}  // namespace gputrace
