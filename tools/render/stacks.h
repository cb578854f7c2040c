// `gputrace stacks`, as text and as JSON.
#pragma once

#include "tools/render/render.h"
#include "tools/views/stacks.h"

namespace gputrace {

void RenderText(const StacksView& view, const Blame& blame, const TextStyle& style,
                std::ostream& out);
void RenderJson(const StacksView& view, const Blame& blame, std::ostream& out);

}  // namespace gputrace
