#include "tools/diagnose/nccl/nccl_wording.h"

#include <array>

#include "absl/strings/ascii.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/ledger/launch.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kRangesListed = 4;

template <size_t kSize>
std::string NameIn(const std::array<const char*, kSize>& names, uint64_t value,
                   std::string_view sort) {
  return value < kSize ? names[value] : fmt::format("{} {}", sort, value);
}

}  // namespace

std::string Ranges(const std::set<int>& numbers) {
  std::string text;
  size_t listed = 0;
  for (auto at = numbers.begin(); at != numbers.end();) {
    if (listed++ == kRangesListed)
      return fmt::format("{} and {} more", text, Count(std::distance(at, numbers.end())));
    const int first = *at;
    int last = first;
    while (++at != numbers.end() && *at == last + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ", ", first);
    if (last != first) text += fmt::format("-{}", last);
  }
  return text;
}

std::string Ranks(const std::set<int>& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + Ranges(ranks);
}

std::string Capitalised(std::string text) {
  if (!text.empty()) text[0] = absl::ascii_toupper(text[0]);
  return text;
}

std::string FunctionOf(NcclOp operation) {
  static constexpr std::array kNames = {"a call",       "ncclAllReduce", "ncclBroadcast",
                                        "ncclReduce",   "ncclAllGather", "ncclReduceScatter",
                                        "ncclAlltoAll", "ncclGather",    "ncclScatter",
                                        "ncclSend",     "ncclRecv",      "ncclCommSplit"};
  return NameIn(kNames, static_cast<uint64_t>(operation), "operation");
}

std::string NcclStatusName(uint64_t status) {
  static constexpr std::array kNames = {
      "ncclSuccess",         "ncclUnhandledCudaError", "ncclSystemError", "ncclInternalError",
      "ncclInvalidArgument", "ncclInvalidUsage",       "ncclRemoteError"};
  return NameIn(kNames, status, "NCCL status");
}

uint64_t WorldSizeOf(const Process& process) {
  return LaunchOf(process).value_or(format::Launch()).size;
}

CommunicatorNames::CommunicatorNames(const Ledger& ledger, size_t index)
    : ledger_(ledger), communicator_(ledger.nccl->communicators[index]), id_(index + 1) {
  std::set<int> ranks;
  for (const NcclSeat& seat : communicator_.seats) {
    const auto rank = ledger.processes[seat.process].rank;
    by_launcher_ = by_launcher_ && rank && ranks.insert(*rank).second;
  }
}

int CommunicatorNames::RankOf(const NcclSeat& seat) const {
  return by_launcher_ ? ledger_.processes[seat.process].rank.value_or(0)
                      : static_cast<int>(seat.member->rank);
}

// -1 if the launcher's number for it is not known.
int CommunicatorNames::RankOfPeer(uint64_t peer) const {
  for (const NcclSeat& seat : communicator_.seats) {
    if (seat.member->size != 0 && seat.member->rank == peer) return RankOf(seat);
  }
  return by_launcher_ ? -1 : static_cast<int>(peer);
}

std::string CommunicatorNames::Describe(const NcclCall& call) const {
  static constexpr std::array kTypes = {"int8",    "uint8",    "int32",       "uint32",
                                        "int64",   "uint64",   "float16",     "float32",
                                        "float64", "bfloat16", "float8_e4m3", "float8_e5m2"};
  static constexpr std::array kReductions = {"sum", "product", "max", "min", "average"};
  if (call.operation == NcclOp::kSplit) return FunctionOf(call.operation);
  std::string text = fmt::format("{} of {} {}", FunctionOf(call.operation), Count(call.count),
                                 NameIn(kTypes, call.datatype, "of type"));
  if (call.reduces() && call.reduction != 0)
    text += fmt::format(" ({})", NameIn(kReductions, call.reduction, "operator"));
  const bool from = call.operation == NcclOp::kBroadcast || call.operation == NcclOp::kScatter ||
                    call.operation == NcclOp::kReceive;
  const bool to = call.operation == NcclOp::kReduce || call.operation == NcclOp::kGather ||
                  call.operation == NcclOp::kSend;
  if (!from && !to) return text;
  const int rank = RankOfPeer(call.peer);
  return fmt::format("{} {} {}", text, from ? "from" : "to",
                     rank >= 0 ? Ranks({rank}) : fmt::format("the group's rank {}", call.peer));
}

std::string CommunicatorNames::Position(NcclParties parties, uint64_t position) const {
  std::string text = fmt::format("{} {}", NounOf(parties[0].channel), Count(position));
  if (parties[0].channel < SendsTo(0)) return text;
  return fmt::format("{} from rank {} to rank {}", text, RankOf(parties[0].seat),
                     RankOf(parties[1].seat));
}

std::string_view NounOf(NcclChannel channel) {
  return channel == kCollectives ? "collective" : channel == kSplits ? "split" : "message";
}

std::set<std::string> SitesOf(const Blame& blame, const std::vector<NcclSeat>& seats) {
  std::map<StackId, ProcessId> stacks;
  for (const NcclSeat& seat : seats) {
    for (const auto& [key, total] : seat.member->totals)
      stacks.try_emplace(key.second, seat.process);
  }
  std::set<std::string> sites;
  for (const auto& [stack, process] : stacks) sites.insert(SiteKey(blame.SiteOf({process, stack})));
  return sites;
}

void AddSide(const Blame& blame, Act act, std::string call, std::set<int> ranks, Finding& finding) {
  finding.holders.push_back({.resource = resources::kNcclComm,
                             .process = act.process,
                             .owner = act.stack != 0 ? blame.OriginOf(act.stack).owner : "unknown",
                             .what = std::move(call),
                             .amount = {ranks.size()},
                             .site = blame.SiteOf(act),
                             .stack = act.stack});
  finding.parting->ranks.push_back(std::move(ranks));
}

}  // namespace gputrace
