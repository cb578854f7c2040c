// From what the user named to a ledger whose stacks have names: the first half of every report.
#pragma once

#include <memory>

#include "tools/cli/commands.h"
#include "tools/read/trace.h"
#include "tools/symbolize/stack_names.h"

namespace gputrace {

// The trace that the options name. An error is one sentence for the user.
absl::StatusOr<Trace> Open(const ReportOptions& options);

class Analysis {
 public:
  static absl::StatusOr<std::unique_ptr<Analysis>> Of(const ReportOptions& options);
  Analysis(ReportOptions options, Trace trace, Ledger ledger);

  Report BuildReport();
  std::vector<LibraryRow> Libraries() const;

  const Ledger& ledger() const { return ledger_; }
  StackNames& names() { return names_; }

 private:
  ReportOptions options_;
  Trace trace_;
  Ledger ledger_;
  StackNames names_;
};

// Whether a finding is at least so severe.
bool Meets(const Report& report, Severity least);

// For a command that takes `PID | TRACE`. 0 for traces.
pid_t PidOperand(const ReportOptions& options);

}  // namespace gputrace
