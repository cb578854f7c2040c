// Tells a leak of fds from a burst, by how they arrived.
#pragma once

#include "tools/diagnose/report.h"

namespace gputrace {

struct Pace {
  bool gradual = false;  // Other work went on between them.
  Time span = 0;
};

Pace PaceOf(Holder holder);

}  // namespace gputrace
