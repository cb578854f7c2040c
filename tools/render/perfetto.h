// A chronicle as a Perfetto trace.
#pragma once

#include <ostream>

#include "tools/views/chronicle.h"

namespace gputrace {

void RenderPerfetto(const Chronicle& chronicle, const Report& report, std::ostream& out);

}  // namespace gputrace
