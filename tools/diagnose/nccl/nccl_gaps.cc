// What a report cannot vouch for about NCCL.
#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/nccl/missing_ranks.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// A communicator's size is the job's own word, and may be anything.
constexpr uint64_t kMostRanksNamed = 1 << 20;

void AddHiddenNccl(const Blame& blame, std::vector<std::string>& gaps) {
  const Ledger& ledger = blame.ledger();
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = blame.process(id);
    const NcclLog* log = ledger.nccl != nullptr && ledger.nccl->logs.contains(id)
                             ? &ledger.nccl->logs.at(id)
                             : nullptr;
    const bool made_segments = log != nullptr && log->made_segments;
    const bool rank_on_gpu = WorldSizeOf(process) > 1 && !process.cards.empty() &&
                             blame.HasLoaded(id, "libtorch_cuda.so");
    if ((!made_segments && !rank_on_gpu) || blame.HasLoaded(id, "libnccl") ||
        (log != nullptr && !log->other_totals.empty())) {
      continue;
    }
    gaps.push_back(fmt::format(
        "NCCL's calls are not visible in {}: {} is linked statically, so its ranks are not "
        "compared.",
        blame.Who(id),
        made_segments ? "it made NCCL's files in /dev/shm and loads no libnccl. Its NCCL"
                      : "its PyTorch loads no libnccl. Any NCCL that it uses"));
    return;
  }
}

std::string MissingTraces(const Ledger& ledger, const Communicator& communicator, uint64_t id) {
  if (!communicator.formed || communicator.conflicting ||
      communicator.seats.size() >= communicator.size || communicator.size > kMostRanksNamed) {
    return "";
  }
  std::set<int> missing;
  for (uint64_t rank = 0; rank < communicator.size; ++rank) missing.insert(static_cast<int>(rank));
  bool renumbered = false;
  for (const auto& [process, member] : communicator.seats) {
    const auto rank = static_cast<int>(member->rank);
    if (member->size != 0) missing.erase(rank);
    renumbered |= ledger.processes[process].rank.value_or(rank) != rank;
  }
  return fmt::format(
      "Communicator {} has {}, and the trace has no calls of {}{}. The others are compared without "
      "{}.",
      id, Count(communicator.size, "rank"), renumbered ? "its own " : "", Ranks(missing),
      missing.size() == 1 ? "it" : "them");
}

std::string NotCompared(const Communicator& communicator, uint64_t id) {
  const NcclMember& member = *communicator.seats[0].member;
  if (member.lineage == 0 && !member.totals.empty()) {
    return fmt::format(
        "The making of communicator {} was not traced, so its calls are counted and "
        "not compared.",
        id);
  }
  if (communicator.formed && communicator.conflicting) {
    return fmt::format(
        "Communicator {} is several that were made from one id, as with NCCL_COMM_ID, "
        "so their calls are not compared.",
        id);
  }
  if (CapturesDiffer(communicator)) {
    return fmt::format(
        "The ranks of communicator {} captured different calls in CUDA graphs, whose "
        "runs are not seen, so its collectives are not compared.",
        id);
  }
  return "";
}

// One sentence for the first communicator that `describe` has something to say of.
void AddForCommunicators(const NcclLedger& nccl, std::vector<std::string>& gaps, auto describe) {
  std::string first;
  uint64_t others = 0;
  for (size_t index = 0; index < nccl.communicators.size(); ++index) {
    const std::string text = describe(nccl.communicators[index], index + 1);
    if (text.empty()) continue;
    others += first.empty() ? 0 : 1;
    if (first.empty()) first = text;
  }
  if (others > 0) first += fmt::format(" Likewise for {}.", Count(others, "other communicator"));
  if (!first.empty()) gaps.push_back(first);
}

}  // namespace

void AddNcclGaps(const Blame& blame, std::vector<std::string>& gaps) {
  AddHiddenNccl(blame, gaps);
  const Ledger& ledger = blame.ledger();
  if (ledger.nccl == nullptr) return;
  AddForCommunicators(*ledger.nccl, gaps, NotCompared);
  // Where the launcher's ranks already lack traces, that gap says it.
  if (!MissingRanks(ledger).empty()) return;
  const bool retired = std::ranges::any_of(
      ledger.nccl->logs, [](const auto& entry) { return entry.second.retired != 0; });
  AddForCommunicators(*ledger.nccl, gaps, [&](const Communicator& communicator, uint64_t id) {
    // Its other ranks may be among those that are no longer kept.
    if (retired && communicator.seats[0].member->ended != 0) return std::string();
    return MissingTraces(ledger, communicator, id);
  });
}

}  // namespace gputrace
