// The command of --on-finding. It is no part of the job: it is not traced, has a session of its
// own, and holds none of the job's pipes. So nobody waits for it, and it may outlive the run.
#pragma once

#include <set>
#include <string_view>

#include "tools/live/live_options.h"

namespace gputrace {

class FindingCommand {
 public:
  explicit FindingCommand(const LiveOptions& options) : options_(options) {}

  void Start(std::string_view input);
  // Tells of those that have failed.
  void Reap();

 private:
  std::filesystem::path Log() const { return options_.run / "on-finding.log"; }

  const LiveOptions& options_;
  std::set<pid_t> running_;
};

// Prints it on stderr, as gputrace's.
void SayLive(std::string_view message);

}  // namespace gputrace
