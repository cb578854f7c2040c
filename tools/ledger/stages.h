// Which part of PyTorch's work a stack is in, by the names of its Python frames.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "tools/ledger/stack_table.h"

namespace gputrace {

enum class Stage : uint8_t {
  kPlain,
  kModel,  // It is being built, moved, loaded or sharded.
  kForward,
  kOptimizer,
  kCommunication,
};

struct Staging {
  Stage stage = Stage::kPlain;  // The innermost that any frame shows.
  bool backward = false;        // In backward(), or on its thread, whatever that calls.
  bool autograd_thread = false;
  bool checkpointed = false;
  bool embeds = false;      // A model does that once in each call, before all else.
  bool softmax = false;     // Models keep that in float32 at any precision.
  bool loss = false;        // All the layers are behind it.
  bool generates = false;   // What grows there is the cache of one call.
  bool in_bulk = false;     // One call loads or copies many tensors, which are no steps.
  bool temporary = false;   // An optimizer's own arithmetic.
  uint32_t model_call = 0;  // The outermost frame in a module, which stands for the whole call.
  uint32_t optimizer = 0;   // The innermost function of torch.optim.
};

bool IsModuleCall(const PythonFunction& function);
// "adam", for a function of torch/optim/adam.py.
std::string_view OptimizerFamily(const PythonFunction& function);

class Stages {
 public:
  explicit Stages(const StackTable& table) : table_(table) {}

  Staging Of(StackId stack);

 private:
  Staging OfFrames(uint32_t innermost);
  Staging OfFunction(uint32_t id);

  const StackTable& table_;
  absl::flat_hash_map<StackId, Staging> stacks_;
  absl::flat_hash_map<uint32_t, Staging> functions_;
};

}  // namespace gputrace
