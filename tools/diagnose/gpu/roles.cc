#include "tools/diagnose/gpu/roles.h"

#include <algorithm>

#include "tools/ledger/less.h"

namespace gputrace {
namespace {

constexpr std::string_view kBackwardPass = "the backward pass";
constexpr std::string_view kNoModule = "no module";

// That of cuBLAS on an H100, in a block that may be a little larger.
constexpr uint64_t kLargestWorkspace = 33 << 20;

void AddTensors(std::vector<Holding>& parts, const Holding& whole, TensorRole role, uint64_t size,
                uint64_t count) {
  if (count == 0) return;
  auto part = std::ranges::find(parts, role, &Holding::role);
  if (part == parts.end()) {
    part = parts.insert(part, {.process = whole.process,
                               .stack = whole.stack,
                               .what = whole.what,
                               .births = whole.births,
                               .role = role});
  }
  part->amount = {part->amount.count + count, part->amount.bytes + count * size};
  part->sizes[size] += count;
}

}  // namespace

Roles::Roles(const Blame& blame, ProcessId process, const StepState& state)
    : blame_(blame), stacks_(blame.ledger().stacks), stages_(stacks_), state_(state) {
  const Training& training = blame.process(process).training;
  for (const TensorSort& sort : training.surveyed)
    sorts_[stacks_.PathOf(sort.stack)].push_back(sort);
  for (TensorSort sort : training.outlived) {
    std::vector<TensorSort>& known = sorts_[stacks_.PathOf(sort.stack)];
    for (const TensorSort& seen : known) {
      if (seen.size == sort.size && seen.role == sort.role)
        sort.count = Less(sort.count, seen.count);
    }
    known.push_back(sort);
    optimizer_known_ |= sort.role == TensorRole::kOptimizer;
  }
  for (uint32_t id = 1; id < stacks_.functions.size(); ++id) {
    const auto& [file, name] = stacks_.functions[id];
    if (name.ends_with(".forward")) module_classes_.emplace(file, name.substr(0, name.rfind('.')));
  }
}

// One expression that lets go of nothing builds one thing.
bool Roles::IsComprehension(StackId stack, const Births& births) const {
  if (state_.releases >= births.steps / 2) return false;
  for (uint32_t id = stacks_.stacks[stack].python; id != 0; id = stacks_.python_frames[id].caller) {
    const FrameLink& link = stacks_.python_frames[id];
    const Frame frame = {.file = stacks_.functions[link.code].file,
                         .line = static_cast<uint32_t>(link.at)};
    if (blame_.SiteAt(frame).source.find(" for ") != std::string::npos) return true;
  }
  return false;
}

// Whether the constructor of a class that has a `forward` made it.
bool Roles::IsOfModuleClass(StackId stack) const {
  for (uint32_t id = stacks_.stacks[stack].python; id != 0; id = stacks_.python_frames[id].caller) {
    const auto& [file, name] = stacks_.functions[stacks_.python_frames[id].code];
    if (name.ends_with(".__init__") &&
        module_classes_.contains({file, name.substr(0, name.rfind('.'))}))
      return true;
  }
  return false;
}

TensorRole Roles::ByStack(StackId stack, uint64_t size, const Births& births) {
  const Staging staging = stages_.Of(stack);
  if (staging.stage == Stage::kModel) return TensorRole::kParameters;
  const bool current = births.last == state_.step;
  const bool piled = !current && births.steps > 1;
  if (staging.stage == Stage::kCommunication && !piled) return TensorRole::kCommunication;
  if (staging.stage == Stage::kOptimizer && !staging.backward && !piled) {
    const bool temporary = current && (staging.temporary || (optimizer_known_ && state_.step > 1));
    return temporary ? TensorRole::kOther : TensorRole::kOptimizer;
  }
  if (births.first == 0 || !state_.has_model) {
    if (IsOfModuleClass(stack)) return TensorRole::kParameters;
    return piled && !IsComprehension(stack, births) ? TensorRole::kKept : TensorRole::kOther;
  }
  if (current) return TensorRole::kActivations;
  // Workspaces and tables are made on first use.
  return births.last == 1 && size <= kLargestWorkspace ? TensorRole::kOther : TensorRole::kKept;
}

std::vector<Holding> Roles::Take(const Holding& holding) {
  std::vector<Holding> parts;
  std::map<uint64_t, uint64_t> left = holding.sizes;
  // FSDP lends a parameter the buffer that it has gathered.
  const bool gathered =
      holding.births.first != 0 && stages_.Of(holding.stack).stage == Stage::kCommunication;
  for (const bool exact : {true, false}) {
    for (TensorSort& sort : sorts_[stacks_.PathOf(holding.stack)]) {
      if (gathered && sort.role == TensorRole::kParameters) continue;
      for (auto at = left.lower_bound(Less(sort.size, kLargeTensor));
           at != left.end() && at->first <= sort.size + kLargeTensor; ++at) {
        auto& [size, count] = *at;
        if (exact ? size != sort.size : !MayBeSameRequest(size, sort.size)) continue;
        const uint64_t taken = std::min(count, sort.count);
        AddTensors(parts, holding, sort.role, std::min(size, sort.own_size), taken);
        count -= taken;
        sort.count -= taken;
      }
    }
  }
  for (const auto& [size, count] : left)
    AddTensors(parts, holding, ByStack(holding.stack, size, holding.births), size, count);
  return parts;
}

TensorRole Roles::Likely(StackId stack, uint64_t size, const Births& births) {
  for (const TensorSort& sort : sorts_[stacks_.PathOf(stack)]) {
    if (MayBeSameRequest(size, sort.size)) return sort.role;
  }
  return ByStack(stack, size, births);
}

std::vector<Holding> TensorsByRole(const Blame& blame, const CardUser& user) {
  std::vector<Holding> oldest_first = user.tensors;
  std::ranges::stable_sort(oldest_first, {}, [](const Holding& at) { return at.births.first; });
  Roles roles(blame, user.process, user.progress);
  std::vector<Holding> tensors;
  for (const Holding& holding : oldest_first)
    std::ranges::move(roles.Take(holding), std::back_inserter(tensors));
  return tensors;
}

TensorSplit SplitOf(const Blame& blame, const std::vector<Holding>& tensors, uint64_t live) {
  TensorSplit split;
  Stages stages(blame.ledger().stacks);
  std::map<std::string, uint64_t> modules;
  for (const Holding& holding : tensors) {
    if (holding.role == TensorRole::kOther) continue;
    split[*holding.role] += holding.amount.bytes;
    live = Less(live, holding.amount.bytes);
    if (holding.role != TensorRole::kActivations) continue;
    const std::string module = stages.Of(holding.stack).backward ? std::string(kBackwardPass)
                                                                 : blame.ModuleOf(holding.stack);
    modules[module.empty() ? std::string(kNoModule) : module] += holding.amount.bytes;
  }
  split[TensorRole::kOther] = live;
  for (const auto& [name, bytes] : modules) split.modules.push_back({name, bytes});
  std::ranges::stable_sort(split.modules, std::greater(), &TensorSplit::Module::bytes);
  return split;
}

}  // namespace gputrace
