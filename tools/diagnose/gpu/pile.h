// Whether a card is full of what earlier steps left behind.
#pragma once

#include <optional>
#include <vector>

#include "tools/diagnose/gpu/gpu_cause.h"

namespace gputrace {

// Empty if the step itself needs what is there. It reads all of the evidence but `pile` and `need`.
std::optional<TensorPile> FindPile(const Blame& blame, const GpuEvidence& evidence);

}  // namespace gputrace
