// A job's figures in Prometheus's text format. docs/live.md lists them.
#pragma once

#include <string>

#include "tools/diagnose/blame.h"

namespace gputrace {

// `run` labels every sample, so that the files of several jobs can lie side by side.
std::string RenderMetrics(const Blame& blame, const std::vector<Finding>& findings,
                          std::string_view run);

}  // namespace gputrace
