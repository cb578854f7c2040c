// The models and optimizers of a live process. Unlike a look, this reads only what lies near its
// running frames and the user's globals, and so takes milliseconds.
#pragma once

#include <sys/types.h>

#include "absl/status/statusor.h"
#include "tools/inspect/target.h"
#include "tools/ledger/survey.h"

namespace gputrace::inspect {

// Fails as LookInside does. Where a model stands is told only if the process `waits`.
absl::StatusOr<Survey> SurveyModels(Target target, bool waits);

}  // namespace gputrace::inspect
