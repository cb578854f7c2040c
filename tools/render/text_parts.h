// What the text of reports, comparisons and live views have in common.
#pragma once

#include <string>

#include "tools/diagnose/report.h"
#include "tools/render/page.h"

namespace gputrace {

// Says how the site stands for the code that acted, if it is not that code itself.
std::string Label(const Site& site);

// Why its line is not quoted, in brackets, or empty.
std::string WhyUnquoted(const Site& site);

// Its line, or else that.
std::string Quoted(const Site& site);

// For a table's last column: where it is, and its label or its text.
std::string SiteCell(const Site& site);

// A process's command line, or who started it if that says more.
std::string Command(const Report& report, const ProcessRow& process);

std::string CountOrBlank(uint64_t count);
std::string BytesOrBlank(uint64_t bytes);
std::string PerMinute(double per_second, bool in_bytes);  // +3 MiB/min
std::string Describe(const StretchNote& stretch);

void WriteHeadline(const Finding& finding, Page& page);

// The headline, and the site that it blames.
void WriteBriefly(const Finding& finding, Page& page);

void WriteOmitted(uint64_t omitted, Page& page);

void WriteCommunicators(const Report& report, bool all, Page& page);

}  // namespace gputrace
