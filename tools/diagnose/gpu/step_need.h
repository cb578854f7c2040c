// What a step that did not fit needs in all, and which changes would let it fit.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/diagnose/gpu/step_report.h"

namespace gputrace {

class Blame;
struct GpuEvidence;

// All are estimates, in bytes of tensors. A step has two peaks:
//
//     optimizer's temporaries                  ___
//     gradients                        ....---|   |
//     activations            ....-----..      |   |
//     parameters, state     |_________________|___|
//                            forward  backward  optimizer
struct StepNeed {
  uint64_t Peak(const std::vector<Remedy>& remedies = {}) const;
  // The ways to come under `room`. Each is one change, or else two.
  std::vector<Fit> FitsIn(uint64_t room) const;

  uint64_t parameters = 0;
  uint64_t gradients = 0;
  uint64_t state = 0;
  uint64_t temporaries = 0;
  uint64_t carried = 0;  // What the model made in the step before, and the loop still has.
  uint64_t rest = 0;     // That no remedy touches.

  // Of the forward pass.
  uint64_t saved = 0;      // For the backward pass.
  uint64_t largest = 0;    // Of those.
  uint64_t logits = 0;     // If they are still to come.
  uint64_t softmax = 0;    // The part of `saved` that stays in float32.
  uint64_t standing = 0;   // Gradients that are there meanwhile.
  uint64_t layers = 0;     // 0 if that is not known.
  uint64_t per_layer = 0;  // Of `saved`.
  uint64_t layer_largest = 0;
  uint64_t layer_input = 0;
  uint64_t layer_parameters = 0;

  uint64_t batch = 0;  // 0 if that is not known.
  std::string optimizer;
  bool two_moments = false;  // As Adam has, for which there are 8-bit versions.
  bool fusable = false;
  bool in_float32 = false;
  bool in_half = false;
  bool softmax_halved = false;  // Its output is cast to a lower precision.
  bool checkpointed = false;
  bool may_be_inference = false;
  bool generating = false;  // A cache grows with each token.
  bool loading = false;     // The model itself did not fit.
  bool at_least = false;    // How much of the step was still to come is not known.
  double larger = 0;        // How many times larger its tensors are than in any earlier step.
};

StepNeed EstimateNeed(const Blame& blame, const GpuEvidence& evidence);

}  // namespace gputrace
