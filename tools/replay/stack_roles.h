// What a stack says of the part of Python or PyTorch that it is in.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "tools/ledger/stack_table.h"

namespace gputrace {

// For one process.
class StackRoles {
 public:
  explicit StackRoles(StackTable& table) : table_(table) {}

  // Whether PyTorch's caching allocator made the call.
  bool InCache(StackId stack) { return RoleOf(stack).in_cache; }

  // Whether it is part of an import or of a traceback, as a program's way out of an error is too.
  bool InHousekeeping(StackId stack) { return RoleOf(stack).in_housekeeping; }

  enum class Part : uint8_t { kOther, kOptimizer, kLoader };
  Part PartOf(StackId stack) { return RoleOf(stack).part; }

  // The autograd thread has no line of the user's. backward() makes its first gradient just before
  // it hands over, so that stack stands in until the calling thread makes some other tensor.
  StackId WithBackward(StackId stack, bool makes_tensor);
  StackId& backward() { return backward_; }

 private:
  struct Role {
    bool in_cache = false;
    bool in_backward = false;
    bool in_housekeeping = false;
    Part part = Part::kOther;
  };

  Role RoleOf(StackId stack) {
    const auto known = roles_.find(stack);
    return known != roles_.end() ? known->second : Learn(stack);
  }
  [[gnu::noinline]] Role Learn(StackId stack);

  StackTable& table_;
  absl::flat_hash_map<StackId, Role> roles_;
  StackId backward_ = 0;
};

}  // namespace gputrace
