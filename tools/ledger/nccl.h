// What each process did with NCCL, and the communicators that join them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/ledger/holding.h"
#include "tools/ledger/nccl_sequence.h"

namespace gputrace {

using format::NcclAction;
using format::NcclBirth;
using format::NcclPhase;
using format::NcclTrust;

// Calls that must be matched in order: a communicator's collectives, its splits, or the messages
// from one of its ranks to another.
using NcclChannel = uint64_t;
inline constexpr NcclChannel kCollectives = 0;
inline constexpr NcclChannel kSplits = 1;
constexpr NcclChannel SendsTo(uint64_t peer) { return 2 + 2 * peer; }
constexpr NcclChannel ReceivesFrom(uint64_t peer) { return 3 + 2 * peer; }

struct NcclTotal {
  void operator+=(const NcclTotal& more) {
    *this = {more.operation,
             calls + more.calls,
             bytes + more.bytes,
             captured + more.captured,
             earlier_calls + more.earlier_calls,
             earlier_bytes + more.earlier_bytes};
  }
  // What is left of it in the stretch that is reported on.
  NcclTotal InStretch() const {
    const uint64_t later = calls - earlier_calls;
    return {operation, later, bytes - earlier_bytes, std::min(captured, later)};
  }

  NcclOp operation = NcclOp::kNone;
  uint64_t calls = 0;
  uint64_t bytes = 0;
  uint64_t captured = 0;
  // Before that stretch. Ranks are compared from their first call all the same.
  uint64_t earlier_calls = 0;
  uint64_t earlier_bytes = 0;
};

// By call and stack.
using NcclTotals = absl::flat_hash_map<std::pair<uint32_t, uint32_t>, NcclTotal>;

// What NCCL holds for one rank of a communicator.
struct NcclCost {
  uint64_t gpu_bytes = 0;
  uint64_t shm_bytes = 0;
  uint64_t sockets = 0;
};

// One rank of a communicator. The inherited fields are those of its checkpoint record.
struct NcclMember : format::NcclKeptMember {
  const NcclSequence& Sequence(NcclChannel channel) const {
    static const NcclSequence kEmpty;
    const auto found = channels.find(channel);
    return found != channels.end() ? found->second : kEmpty;
  }

  NcclTotals totals;
  std::map<NcclChannel, NcclSequence> channels;
  NcclCost held;
  NcclCost cost;  // The most that it held.
};

struct NcclFailure : format::NcclKeptError {
  std::string text;  // In place of `message`, which would not last.
};

// One process's. Stacks and times are the ledger's, and calls are the ids of its file.
struct NcclLog {
  std::map<uint64_t, NcclMember> members;  // By number.
  NcclTotals other_totals;
  uint64_t retired = 0;
  std::vector<NcclFailure> failures;
  std::vector<format::NcclKeptEntry> entries;  // Calls that have not returned.
  std::map<uint64_t, std::string> functions;   // By call, once the file has ended.
  bool made_segments = false;                  // Named as NCCL names its own.
};

struct NcclSeat {
  ProcessId process = 0;
  const NcclMember* member = nullptr;
};

struct Communicator {
  uint64_t size = 0;            // 0 if no rank has learnt it.
  bool formed = false;          // Some rank's init finished, so all of them had joined.
  bool conflicting = false;     // Its seats disagree on the size, or two claim one rank.
  std::vector<NcclSeat> seats;  // By rank. Those that left no trace are absent.
};

struct NcclLedger {
  std::map<ProcessId, NcclLog> logs;
  std::vector<Communicator> communicators;  // In the order in which they began.
};

}  // namespace gputrace
