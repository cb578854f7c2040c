// Ranks, communicators and their calls as reports write them.
#pragma once

#include <set>
#include <string>

#include "tools/diagnose/blame.h"
#include "tools/ledger/nccl_channels.h"

namespace gputrace {

// As ncclResult_t.
enum NcclStatus : uint8_t {
  kNcclCuda = 1,
  kNcclSystem,
  kNcclInternal,
  kNcclArgument,
  kNcclUsage,
  kNcclRemote
};

std::string Ranges(const std::set<int>& numbers);  // 0-2, 5; the first few, if there are many
std::string Ranks(const std::set<int>& ranks);     // rank 3; ranks 0-2, 5
std::string Capitalised(std::string text);
std::string FunctionOf(NcclOp operation);
std::string NcclStatusName(uint64_t status);

// How many ranks its launcher says the process has, or 0.
uint64_t WorldSizeOf(const Process& process);

// One communicator as a report knows it. Its ranks go by the launcher's numbers, unless some have
// none or share one.
class CommunicatorNames {
 public:
  CommunicatorNames(const Ledger& ledger, size_t index);

  const Communicator& communicator() const { return communicator_; }
  uint64_t id() const { return id_; }
  int RankOf(const NcclSeat& seat) const;

  // "ncclAllReduce of 128 float32"
  std::string Describe(const NcclCall& call) const;

  // "collective 13", or "message 3 from rank 0 to rank 1".
  std::string Position(NcclParties parties, uint64_t position) const;

 private:
  int RankOfPeer(uint64_t peer) const;

  const Ledger& ledger_;
  const Communicator& communicator_;
  uint64_t id_;
  bool by_launcher_ = true;
};

// "collective", "split" or "message".
std::string_view NounOf(NcclChannel channel);

// The sites from which any of the seats called the communicator, by SiteKey.
std::set<std::string> SitesOf(const Blame& blame, const std::vector<NcclSeat>& seats);

// Adds the ranks that made one call to the finding's holders.
void AddSide(const Blame& blame, Act act, std::string call, std::set<int> ranks, Finding& finding);

}  // namespace gputrace
