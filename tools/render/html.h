// A report as one page that needs nothing else.
#pragma once

#include <ostream>

#include "tools/views/overview.h"

namespace gputrace {

inline constexpr size_t kLargestPage = 5'000'000;

// The page takes fewer than kLargestPage bytes, and says what was left out to make it so.
void RenderHtml(const Report& report, const Overview& overview, StackSource& stacks,
                std::ostream& out);

}  // namespace gputrace
