// What renderers see of a job's tensors and steps. See docs/gpu.md.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tools/ledger/tensors.h"

namespace gputrace {

// The live tensors of one process on one card.
struct TensorSplit {
  struct Module {
    std::string name;
    uint64_t bytes = 0;
  };

  uint64_t& operator[](TensorRole role) { return roles[static_cast<size_t>(role)]; }
  uint64_t operator[](TensorRole role) const { return roles[static_cast<size_t>(role)]; }
  // Whether any has a role.
  bool telling() const {
    return std::any_of(roles.begin() + 1, roles.end(), [](uint64_t bytes) { return bytes != 0; });
  }

  std::array<uint64_t, kTensorRoles> roles = {};
  std::vector<Module> modules;  // Of the activations, the largest first.
};

// In which they are shown.
inline constexpr std::array<TensorRole, kTensorRoles> kRoleOrder = {
    TensorRole::kParameters,  TensorRole::kGradients, TensorRole::kOptimizer,
    TensorRole::kActivations, TensorRole::kKept,      TensorRole::kCommunication,
    TensorRole::kOther};

// One change to the job.
struct Remedy {
  enum class Kind {
    kFusedOptimizer,
    kSmallerBatch,
    kCheckpointing,
    kEightBitOptimizer,
    kHalfPrecision,
    kSharding,
    kNoGrad,
  };

  Kind kind = Kind::kSmallerBatch;
  uint64_t parts = 1;  // Into how many the batch is cut, or over how many GPUs the model.
};

constexpr const char* NameOf(Remedy::Kind kind) {
  constexpr std::array kNames = {"fused-optimizer", "smaller-batch", "checkpointing",
                                 "8-bit-optimizer", "bfloat16",      "sharding",
                                 "no-grad"};
  return kNames[static_cast<size_t>(kind)];
}

// Changes that together would let the step fit.
struct Fit {
  std::vector<Remedy> remedies;
  uint64_t peak = 0;  // An estimate, of its tensors.
};

struct StepReport {
  uint64_t number = 0;  // 0 in the setup, or if it is not known.
  uint64_t leak = 0;    // For each step. 0 if there is none, or its steps are not known.
  uint64_t leak_steps = 0;
  uint64_t needs = 0;  // An estimate, of all its tensors but the leak.
  bool at_least = false;
  uint64_t room = 0;      // For tensors, on this card.
  std::vector<Fit> fits;  // The least change first.
};

}  // namespace gputrace
