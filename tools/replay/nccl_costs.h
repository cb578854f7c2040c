// What NCCL acquires in one process, charged to its communicators. Its own threads do much of
// that, so an acquisition with NCCL on its stack goes to the communicator that is being made, or
// else to the one that was used last.
#pragma once

#include "tools/replay/context.h"
#include "tools/replay/definitions.h"
#include "tools/replay/nccl_logger.h"

namespace gputrace {

class NcclCosts {
 public:
  NcclCosts(const StackTable& stacks, NcclLogger& logger) : stacks_(stacks), logger_(logger) {}

  void Observe(Definitions& definitions, const format::Acquire& record);
  void Observe(Definitions& definitions, const format::Release& record);
  void Observe(Definitions& definitions, const format::Shm& record);

  void Transfer(Archive& a);

 private:
  struct Charge {
    uint64_t number = 0;
    uint64_t amount = 0;
  };

  bool ByNccl(StackId stack);

  const StackTable& stacks_;
  NcclLogger& logger_;
  absl::flat_hash_map<StackId, bool> by_nccl_;
  absl::flat_hash_map<std::pair<ResourceTable, uint64_t>, Charge> charges_;  // By table and key.
  Charge last_segment_;  // Its inode, and its size so far.
};

}  // namespace gputrace
