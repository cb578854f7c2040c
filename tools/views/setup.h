// What a run was given: its libraries, limits, mounts, GPUs and settings, as text to compare.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tools/diagnose/report.h"

namespace gputrace {

inline constexpr std::array<std::string_view, 6> kSetupTopics = {
    "libraries", "limits", "mounts", "gpus", "machine", "settings"};

struct SetupValue {
  auto operator<=>(const SetupValue&) const = default;

  std::string text;
  std::string detail;  // Shown only if the texts are the same: a library's build.
};

// By topic and name. Hosts and processes may disagree. A topic is missing if the trace cannot tell.
using Setup = std::map<std::string_view, std::map<std::string, std::set<SetupValue>>>;

Setup SetupOf(const Ledger& ledger, const std::vector<LibraryRow>& libraries);

}  // namespace gputrace
