// What the ledger knows of PyTorch's tensors beyond their sizes: the step in which each was made,
// and what it is for. See docs/gpu.md.
//
//     setup    | step 1                        | step 2
//     weights  | forward  backward  optimizer  | forward  ...
//                           |         '-- what outlives it is the optimizer's state
//                           '-- what outlives it is a gradient
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/ledger/series.h"
#include "tools/ledger/stack_table.h"
#include "tools/ledger/time.h"

namespace gputrace {

// Traces store these numbers.
enum class TensorRole : uint8_t {
  kOther,
  kParameters,
  kGradients,
  kOptimizer,
  kActivations,
  kKept,  // From earlier steps.
  kCommunication,
};

inline constexpr size_t kTensorRoles = 7;

// As JSON has it.
constexpr std::string_view NameOf(TensorRole role) {
  constexpr std::array<std::string_view, kTensorRoles> kNames = {
      "other", "parameters", "gradients", "optimizer", "activations", "kept", "communication"};
  return kNames[static_cast<size_t>(role)];
}

// PyTorch serves requests above this from its large pool, and may then give up to this much more.
inline constexpr uint64_t kLargeTensor = 1 << 20;

// Whether one request could have got blocks of both sizes.
constexpr bool MayBeSameRequest(uint64_t a, uint64_t b) {
  const uint64_t less = a < b ? a : b;
  return a == b || (less > kLargeTensor && a + b - 2 * less <= kLargeTensor);
}

// When the tensors of a holding were made. Steps count from 1, and the setup is step 0.
struct Births {
  uint64_t first = 0;
  uint64_t last = 0;
  uint64_t steps = 0;  // In how many different ones.
  // Of large tensors from the same code: the largest before this step, and in how many steps it
  // has asked for more than ever.
  uint64_t earlier_size = 0;
  uint64_t rises = 0;
  bool queued = false;  // That code's old tensors go as new ones come, and get no older.
};

// Where a process stood in its loop, for one card.
struct StepState {
  uint64_t step = 0;
  bool has_model = false;  // A module has been called, or a backward pass begun.
  bool has_backward = false;
  uint64_t releases = 0;      // Of tensors, so far.
  uint64_t peak = 0;          // Of the live tensors, in this step.
  uint64_t last_peak = 0;     // In the one before.
  uint64_t highest_peak = 0;  // In any before this.
};

// So many tensors of one size from one stack are known to have that role.
struct TensorSort {
  StackId stack = 0;
  uint64_t size = 0;
  uint64_t own_size = 0;  // Of each storage, which its block rounds up.
  TensorRole role = TensorRole::kOther;
  uint64_t count = 0;
};

// What a process's own objects tell of its models. Sizes are in bytes.
struct ModelOutline {
  Time time = 0;
  uint64_t parameters = 0;  // On any device.
  uint64_t trained = 0;     // Those that an optimizer has.
  uint64_t item_size = 0;   // Of most of them.
  std::string optimizer;    // Its class. Empty if there is none.
  std::string family;       // The module of torch.optim that this derives from: "adam".
  bool momentum = false;
  bool lean = false;  // It is fused, or takes one parameter at a time.

  // Of the longest run of like layers in the model that is running, if one is.
  uint64_t layers = 0;
  uint64_t layer_parameters = 0;
  std::optional<uint64_t> layers_done;  // Empty unless one of them is running.
  bool called_singly = false;           // No module calls them: the user's own loop does.
  uint64_t layer_input = 0;
  uint64_t logits = 0;  // The widest output that a layer after them makes, in float32.
  uint64_t batch = 0;   // The first dimension of the model's input.
};

struct Training {
  // Raises the count of an equal sort, or adds it.
  static void Merge(std::vector<TensorSort>& sorts, const std::vector<TensorSort>& more,
                    const StackTable& stacks);

  std::vector<TensorSort> outlived;  // Their backward pass or their optimizer's step.
  std::vector<TensorSort> surveyed;
  std::vector<ModelOutline> outlines;  // The latest few.
  Series steps;                        // The number of the current one, once a model has run.
  Series updates;                      // On the CPU: how many steps an optimizer has taken,
  Series batches;                      // and how many batches a DataLoader has given.
  bool steps_lost = false;  // A fold of version 1 has dropped the records that show them.
};

// A tensor or a segment of PyTorch's cache that comes or goes.
struct CacheEvent {
  Time time = 0;
  uint32_t process = 0;
  uint32_t card = 0;
  bool tensor = false;
  bool acquired = false;
  uint64_t address = 0;
  uint64_t size = 0;
  StackId stack = 0;
  uint64_t born = 0;  // The step.
  uint64_t step = 0;  // The current one.
  bool has_model = false;
};

}  // namespace gputrace
