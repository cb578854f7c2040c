// Who held the host's memory, as rows with bars.
#pragma once

#include "tools/diagnose/host/host_report.h"
#include "tools/render/page.h"

namespace gputrace {

void WriteHostRows(const HostTable& table, Page& page);

// The same under a heading.
void WriteHostTable(const HostTable& table, Page& page);

}  // namespace gputrace
