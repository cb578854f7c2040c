// Where a command's result goes.
#pragma once

#include <functional>
#include <ostream>

#include "tools/cli/commands.h"
#include "tools/render/render.h"

namespace gputrace {

// Writes to `options.output`, privately, or else to the fd `fallback`. Returns the exit status.
int WriteTo(const ReportOptions& options, int fallback,
            const std::function<void(std::ostream&)>& write);

// How text should look there.
TextStyle StyleFor(const ReportOptions& options, int fallback);

}  // namespace gputrace
