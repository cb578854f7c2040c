#include "tools/render/folded.h"

#include "spdlog/fmt/fmt.h"
#include "tools/render/json_values.h"
#include "tools/words/wording.h"

namespace gputrace {

std::string Describe(const Folded& folded) {
  std::string text = fmt::format("Folded up to {}", Duration(folded.until.value_or(0)));
  if (folded.processes != 0) {
    text += fmt::format(", with {} only counted", Count(folded.processes, "finished process"));
    if (folded.failed != 0) text += fmt::format(" ({} ended badly)", Count(folded.failed));
  }
  return text +
         (folded.divided
              ? ". Within that time growth is approximate, and counts and peaks are of all of it."
              : ".");
}

Json Of(const Folded& folded) {
  Json resources = Json::array();
  for (const auto& [resource, totals] : folded.resources) {
    resources.push_back(
        {{"resource", resource}, {"acquired", totals.acquired}, {"released", totals.released}});
  }
  return {{"until", Seconds(folded.until.value_or(0))},
          {"divided", folded.divided},
          {"processes", folded.processes},
          {"failed", folded.failed},
          {"resources", resources}};
}

}  // namespace gputrace
