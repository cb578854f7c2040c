// When each of a job's leaks will meet a limit.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/diagnose/growth/leak.h"
#include "tools/diagnose/headroom.h"

namespace gputrace {

class LeakForecasts {
 public:
  // Each story is the leaks of one finding, the first of which says it best. They must outlive
  // this.
  LeakForecasts(const Blame& blame, const std::vector<std::vector<Leak>>& stories);

  struct Outlook {
    Forecast forecast;         // Of the limit that comes first, or else only the rate.
    bool with_others = false;  // Other leaks add to that rate.
  };
  Outlook Of(const std::vector<Leak>& story) const;

 private:
  double JointRate(const Leak& leak, const Ceiling& ceiling) const;

  const Blame& blame_;
  std::map<const Leak*, std::vector<Ceiling>> ceilings_;
  std::map<std::string, std::vector<const Leak*>> by_scope_;
};

}  // namespace gputrace
