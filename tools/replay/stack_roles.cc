#include "tools/replay/stack_roles.h"

namespace gputrace {

StackRoles::Role StackRoles::Learn(StackId stack) {
  Role& role = roles_[stack];
  const StackParts& parts = table_.stacks[stack];
  for (uint32_t id = parts.native; id != 0; id = table_.native_frames[id].caller) {
    role.in_cache |=
        table_.libraries[table_.native_frames[id].code].path.ends_with("/libc10_cuda.so");
  }
  for (uint32_t id = parts.python; id != 0; id = table_.python_frames[id].caller) {
    const PythonFunction& function = table_.functions[table_.python_frames[id].code];
    role.in_backward |= function.file.ends_with("/torch/autograd/__init__.py") &&
                        (function.name == "backward" || function.name == "grad");
    // The outermost decides, so that an optimizer's closure is part of its step.
    if (function.file.ends_with("/torch/optim/optimizer.py") && function.name.ends_with("wrapper"))
      role.part = Part::kOptimizer;
    if (function.file.ends_with("/torch/utils/data/dataloader.py") &&
        function.name.ends_with("__next__"))
      role.part = Part::kLoader;
    role.in_housekeeping |= function.file.ends_with("<frozen importlib._bootstrap>") ||
                            function.file.ends_with("/traceback.py") ||
                            function.file.ends_with("/linecache.py");
  }
  return role;
}

[[gnu::flatten]] StackId StackRoles::WithBackward(StackId stack, bool makes_tensor) {
  StackParts parts = table_.stacks[stack];
  // The first backward() is what starts the autograd threads.
  if (parts.thread_start != 0 && RoleOf(parts.thread_start).in_backward) {
    if (backward_ == 0) return stack;
    parts.thread_start = backward_;
    parts.inferred = true;
    return table_.stacks.Add(parts);
  }
  if (makes_tensor && RoleOf(stack).in_backward) {
    backward_ = stack;
  } else if (makes_tensor && parts.thread_start == table_.stacks[backward_].thread_start) {
    backward_ = 0;
  }
  return stack;
}

}  // namespace gputrace
