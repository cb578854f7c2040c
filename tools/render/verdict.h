// What a report says of the job as a whole, before or in place of its findings.
#pragma once

#include <string>

#include "tools/diagnose/report.h"

namespace gputrace {

// "The job failed: python (pid 7) was killed by SIGTERM after 2 s."
std::string DescribeEnd(const Report& report);

// The line that this names. Null if it names none.
const LastPlace* PlaceOfEnd(const Report& report);

// DescribeEnd, if it is what a reader needs first: the job failed and no error says why, or there
// is no finding and it did not end well. Otherwise empty.
std::string LeadOf(const Report& report);

// For a report with no findings. It claims no more than was looked at.
std::string NoFindings(const Report& report);

// Whether the job ended well, and neither a finding nor a gap speaks against it.
bool IsAllClear(const Report& report);

}  // namespace gputrace
