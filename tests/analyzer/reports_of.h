// Every report on a ledger, to compare two ways of coming by it.
#pragma once

#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/analyzer/scripted_run.h"
#include "tools/render/render.h"
#include "tools/views/subjects.h"

namespace gputrace {

inline nlohmann::json ReportsOf(const Ledger& ledger,
                                const std::vector<Subject>& subjects = {
                                    Subject::kEverything, Subject::kLeaks, Subject::kFds,
                                    Subject::kShm, Subject::kOom, Subject::kCalls}) {
  ScriptedStacks stacks(ledger);
  nlohmann::json reports = nlohmann::json::array();
  for (const Subject subject : subjects) {
    std::ostringstream out;
    RenderJson(BuildReport(ledger, stacks, subject, true), stacks, out);
    nlohmann::json& report = reports.emplace_back(nlohmann::json::parse(out.str()));
    report.erase("folded");
    if (report.contains("items")) std::sort(report["items"].begin(), report["items"].end());
  }
  return reports;
}

// Each place where they differ, or nothing.
inline std::string Differences(const nlohmann::json& whole, const nlohmann::json& other) {
  std::string text;
  for (const nlohmann::json& change : nlohmann::json::diff(whole, other)) {
    const nlohmann::json::json_pointer path(change["path"]);
    const bool was = change["op"] != "add";
    text += (was ? whole[path].dump() : "nothing").substr(0, 200) + ": " +
            change.dump().substr(0, 300) + "\n";
    if (text.size() > 1500) break;
  }
  return text;
}

}  // namespace gputrace
