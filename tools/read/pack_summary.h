// A pack's summary of a host, and the label that says when it may stand for the host's records.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tools/read/trace.h"

namespace gputrace::pack {

// In both, `files` are all that a trace has of one host.

std::string Labelled(std::string_view state, std::span<const TraceFile> files);

// Empty unless they are all from one sound pack, in which this version of gputrace has summarized
// just those.
std::string SummaryOf(std::span<const TraceFile> files);

}  // namespace gputrace::pack
