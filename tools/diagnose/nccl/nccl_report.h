// What renderers see of NCCL.
#pragma once

#include "tools/diagnose/blame.h"
#include "tools/ledger/nccl.h"

namespace gputrace {

// Where the ranks of a `collective-mismatch` parted.
struct Parting {
  uint64_t communicator = 0;
  uint64_t agreed = 0;    // So many calls are known to match.
  uint64_t position = 0;  // Past `agreed` + 1 if the exact one was folded away. 0 for an init.
  std::vector<std::set<int>> ranks;  // Of each of the finding's holders.
  uint64_t other_communicators = 0;  // Of the job, with calls left unmatched too.
  Time last_progress = 0;            // Of the blamed ranks.
};

struct NcclOperationRow {
  std::string function;
  NcclTotal total;  // Of all ranks.
  Site site;
};

struct NcclRankRow {
  int rank = 0;                      // As findings number it.
  std::optional<uint64_t> own_rank;  // In the communicator.
  ProcessId process = 0;
  std::optional<uint64_t> device;
  std::string state;  // joining, open, failed, finalized, destroyed or aborted.
  uint64_t collectives = 0;
  uint64_t messages = 0;
  uint64_t bytes = 0;
  NcclCost cost;
  std::string inside;  // A call that its process never returned from.
};

struct CommunicatorRow {
  uint64_t id = 0;
  std::optional<uint64_t> parent;
  uint64_t size = 0;
  std::string made_by;  // Empty if that was before tracing began.
  Site site;
  std::string agreement;  // A sentence.
  std::vector<NcclRankRow> ranks;
  std::vector<NcclOperationRow> operations;  // The most bytes first.
};

struct NcclTable {
  std::vector<CommunicatorRow> communicators;
  uint64_t retired = 0;  // The most that any process made and destroyed besides.
};

std::shared_ptr<const NcclTable> TabulateNccl(const Blame& blame);

}  // namespace gputrace
