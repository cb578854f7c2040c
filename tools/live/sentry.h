// Judges one host's part of a running job, and tells of what is urgent, once. It lives in a child
// of the monitor, so that neither its memory, nor its crash, nor a stderr that blocks is the job's.
#pragma once

#include <set>

#include "tools/live/finding_command.h"
#include "tools/live/follower.h"
#include "tools/symbolize/stack_names.h"
#include "tools/system/file.h"

namespace gputrace {

class Sentry {
 public:
  // The trace is read from `folder`.
  Sentry(const LiveOptions& options, std::filesystem::path folder, std::string host)
      : options_(options), folder_(std::move(folder)), host_(std::move(host)) {}

  // Judges as often as its share of a core allows, and soon after the eventfd `alarm` is raised.
  [[noreturn]] void Watch(const File& alarm);

  // Of a job that has ended.
  void WriteLastMetrics();

 private:
  using Key = std::tuple<const FindingKind*, std::string, std::string_view>;

  // Returns how long until something may be urgent.
  std::optional<Time> Judge();
  Report ReportOf(const Ledger& ledger, StackNames& names) const;
  void WriteMetrics(const Ledger& ledger, StackNames& names, const Report& report);
  void Announce(const Ledger& ledger);
  static Key KeyOf(const Finding& finding);

  const LiveOptions& options_;
  std::filesystem::path folder_;
  std::string host_;
  Follower follower_;
  FindingCommand command_{options_};
  std::set<Key> told_;
  bool metrics_failed_ = false;
};

}  // namespace gputrace
