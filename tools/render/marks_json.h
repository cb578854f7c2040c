// A finding's `phase` and `growth_per`.
#pragma once

#include "tools/render/json_values.h"

namespace gputrace {

inline Json PhaseAsJson(const Finding& finding) {
  if (!finding.phase) return {};
  const Phase& phase = *finding.phase;
  return {{"text", phase.text},     {"in", phase.in},       {"during", phase.during},
          {"raised", phase.raised}, {"after", phase.after}, {"before", phase.before}};
}

inline Json GrowthPerMarkAsJson(const Finding& finding) {
  return Each(finding.growth_per, [](const GrowthPerMark& rate) {
    return Json{{"per", rate.per},
                {"resource", rate.resource->name},
                {"unit", rate.in_bytes ? "bytes" : "count"},
                {"amount", rate.amount}};
  });
}

}  // namespace gputrace
