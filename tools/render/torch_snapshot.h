// A cache's history as the pickle that torch.cuda.memory._dump_snapshot() writes.
#pragma once

#include <ostream>

#include "tools/views/cache_history.h"

namespace gputrace {

void RenderTorchSnapshot(const CacheHistory& history, StackSource& stacks, bool native,
                         std::ostream& out);

}  // namespace gputrace
