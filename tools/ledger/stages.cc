#include "tools/ledger/stages.h"

#include <algorithm>
#include <array>

namespace gputrace {
namespace {

constexpr std::string_view kModuleFile = "/torch/nn/modules/module.py";
constexpr std::string_view kOptimizers = "/torch/optim/";

// Before Python 3.11 a function's name lacks its class.
std::string_view LastName(std::string_view name) { return name.substr(name.rfind('.') + 1); }

struct StageSign {
  std::string_view file;  // Any part of its path.
  std::string_view name;  // How its last name begins.
  Stage stage;
};

// The first that fits a function is its stage.
constexpr auto kStageSigns = std::to_array<StageSign>({
    {kModuleFile, "_apply", Stage::kModel},
    {kModuleFile, "_load_from_state_dict", Stage::kModel},
    {"/torch/nn/modules/", "__init__", Stage::kModel},
    {"/torch/nn/parameter.py", "__deepcopy__", Stage::kModel},
    {"/transformers/models/", "__init__", Stage::kModel},
    {"/transformers/", "from_pretrained", Stage::kModel},
    {"/transformers/core_model_loading.py", "", Stage::kModel},
    {"/accelerate/utils/modeling.py", "set_module_tensor_to_device", Stage::kModel},
    {"/fsdp/", "_init_param_handle", Stage::kModel},
    {"/fsdp/", "_move_", Stage::kModel},
    {"/fsdp/", "_init_sharded_param", Stage::kModel},
    {"/fsdp/", "reset_sharded_param", Stage::kModel},
    {"/fsdp/_flat_param.py", "_get_shard", Stage::kModel},
    {"/fsdp/_flat_param.py", "flatten_tensors", Stage::kModel},
    {"/torch/distributed/fsdp/", "", Stage::kCommunication},
    {"/torch/distributed/_composable/", "", Stage::kCommunication},
    {"/torch/distributed/algorithms/ddp_comm_hooks/", "", Stage::kCommunication},
    {"/torch/distributed/distributed_c10d.py", "", Stage::kCommunication},
    {"/torch/distributed/_functional_collectives.py", "", Stage::kCommunication},
    {"/torch/nn/parallel/distributed.py", "", Stage::kCommunication},
    {kOptimizers, "", Stage::kOptimizer},
    {kModuleFile, "_call_impl", Stage::kForward},
});

}  // namespace

bool IsModuleCall(const PythonFunction& function) {
  return function.file.ends_with(kModuleFile) && LastName(function.name) == "_call_impl";
}

std::string_view OptimizerFamily(const PythonFunction& function) {
  const std::string_view name =
      std::string_view(function.file).substr(function.file.rfind('/') + 1);
  return name.substr(0, name.find('.'));
}

Staging Stages::OfFunction(uint32_t id) {
  const auto [entry, added] = functions_.try_emplace(id);
  Staging& own = entry->second;
  if (!added) return own;
  const PythonFunction& function = table_.functions[id];
  const std::string_view name = LastName(function.name);
  const auto in = [&](std::string_view part) {
    return function.file.find(part) != std::string::npos;
  };
  const auto sign = std::ranges::find_if(kStageSigns, [&](const StageSign& row) {
    return in(row.file) && name.starts_with(row.name);
  });
  if (sign != kStageSigns.end()) {
    own.stage = sign->stage;
  } else if (name == "forward" || name.ends_with("closure")) {
    // An optimizer calls a closure for the forward and backward passes.
    own.stage = Stage::kForward;
  }
  own.model_call = IsModuleCall(function) || name == "forward" ? 1 : 0;
  own.backward = in("/torch/autograd/__init__.py") && (name == "backward" || name == "grad");
  own.checkpointed = in("/torch/utils/checkpoint.py");
  own.embeds = in("/torch/nn/functional.py") && name == "embedding";
  own.softmax = in("/torch/nn/functional.py") && name == "softmax";
  own.loss =
      in("/torch/nn/modules/loss.py") || in("/transformers/loss/") ||
      (in("/torch/nn/functional.py") && (name.ends_with("_loss") || name == "cross_entropy"));
  own.generates = in("/transformers/generation/") || in("/transformers/cache_utils.py");
  own.in_bulk = in("/torch/serialization.py") || in("/safetensors/") ||
                (in("/torch/_tensor.py") && name == "__deepcopy__");
  own.optimizer = in(kOptimizers) && OptimizerFamily(function) != "optimizer" ? id : 0;
  // SGD alone makes its state there.
  own.temporary = own.optimizer != 0 && OptimizerFamily(function) != "sgd" &&
                  (name.starts_with("_multi_tensor") || name.starts_with("_single_tensor"));
  return own;
}

Staging Stages::OfFrames(uint32_t innermost) {
  Staging all;
  for (uint32_t id = innermost; id != 0; id = table_.python_frames[id].caller) {
    const Staging own = OfFunction(table_.python_frames[id].code);
    // What FSDP calls to make a shard is no communication.
    const bool shards = all.stage == Stage::kCommunication && own.stage == Stage::kModel;
    if (all.stage == Stage::kPlain || shards) all.stage = own.stage;
    if (own.model_call != 0) all.model_call = id;
    if (all.optimizer == 0) all.optimizer = own.optimizer;
    for (bool Staging::* trait :
         {&Staging::backward, &Staging::checkpointed, &Staging::embeds, &Staging::softmax,
          &Staging::loss, &Staging::generates, &Staging::in_bulk, &Staging::temporary}) {
      all.*trait |= own.*trait;
    }
  }
  // The lines of an outermost `forward` are all one call.
  const FrameLink& call = table_.python_frames[all.model_call];
  if (all.model_call != 0 && call.caller != 0) all.model_call = call.caller;
  return all;
}

Staging Stages::Of(StackId stack) {
  if (const auto known = stacks_.find(stack); known != stacks_.end()) return known->second;
  const StackParts& parts = table_.stacks[stack];
  Staging staging = OfFrames(parts.python);
  // The first backward() is what starts the autograd threads.
  staging.autograd_thread = OfFrames(table_.stacks[parts.thread_start].python).backward;
  staging.backward |= staging.autograd_thread;
  return stacks_[stack] = staging;
}

}  // namespace gputrace
