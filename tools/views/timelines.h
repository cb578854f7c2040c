// Each resource over time, against its limit, with its failures and who held it then.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/diagnose/blame.h"
#include "tools/views/timeline.h"

namespace gputrace {

struct Timelines {
  // Those that findings are about come first, and then the largest.
  std::vector<Timeline> shown;
  std::map<ResourceId, uint64_t> omitted;  // By resource.
};

// Up to `most` of each resource that belongs to the report's subject.
Timelines TimelinesOf(const Blame& blame, const Report& report, size_t most);

}  // namespace gputrace
