// Titles and sentences that the text and the page both have.
#pragma once

#include <string>

#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/report.h"

namespace gputrace {

// Without template arguments, which can run to kilobytes.
std::string ShortName(const std::string& function);

std::string Where(const Frame& frame);  // file:line, or the address in its library.

// A row of a card's table as it is shown.
struct ShownRow {
  std::string label;
  CardRow row;
  std::optional<TensorRole> role;
};

// The live tensors come by role, where they have any.
std::vector<ShownRow> RowsOf(const CardTable& card);

// "Activations: 4.1 GiB in model.layers.*.self_attn, ..." Empty if they are too few to matter.
std::string DescribeModules(const CardTable& card);
// Of a card at its peak.
std::string DescribeHeadroom(const CardTable& card);

std::string Title(const Report& report, const CardTable& card);
std::string Title(const HostTable& table);
std::string Title(const CommunicatorRow& row);

std::string Describe(const Folded& folded);

// The process that stands for the job. The report has at least one.
const ProcessRow& RootOf(const Report& report);

// "python exited with status 1 after 2.1 s; 3 processes traced."
std::string Outcome(const Report& report);

}  // namespace gputrace
