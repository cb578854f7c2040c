// The input of flamegraph.pl and its kin: a line for each stack, outermost first, and its weight.
#pragma once

#include <ostream>

#include "tools/views/held_stacks.h"

namespace gputrace {

// Without `native`, a stack that has Python frames is cut down to those.
void RenderFoldedStacks(const HeldStacks& held, StackSource& stacks, bool native,
                        std::ostream& out);

}  // namespace gputrace
