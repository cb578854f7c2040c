#include "tools/diagnose/nccl/nccl_report.h"

#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

std::string StateOf(const NcclMember& member) {
  if (member.phase == NcclPhase::kFailed) return "failed";
  if (member.ending == NcclAction::kAbort) return "aborted";
  if (member.ending == NcclAction::kFinalize) return "finalized";
  if (member.ended != 0) return "destroyed";
  return member.phase == NcclPhase::kJoining && member.totals.empty() ? "joining" : "open";
}

std::string Agreement(const Ledger& ledger, const CommunicatorNames& names) {
  const Communicator& communicator = names.communicator();
  if (!communicator.formed) return "It did not form.";
  std::string verdict;
  std::string behind;
  bool compared = false;
  uint64_t verified = UINT64_MAX;
  ForEachChannel(ledger, communicator, [&](NcclParties parties) {
    compared = true;
    if (const NcclAgreement agreement = FirstDivergence(parties); agreement.differs != 0) {
      if (!verdict.empty()) return;
      verdict = fmt::format("Its ranks differ {} {}.", agreement.exact() ? "at" : "by",
                            names.Position(parties, agreement.differs));
      return;
    }
    const NcclSequence& longest = *Longest(parties).calls;
    for (const NcclParty& party : parties) {
      if (party.calls->length() == longest.length()) continue;
      behind = ", as far as each of them got";
      const uint64_t agreed = Compare(*party.calls, longest).agreed;
      if (agreed < party.calls->length() && party.channel == kCollectives)
        verified = std::min(verified, agreed);
    }
  });
  if (verified != UINT64_MAX)
    behind = fmt::format(" up to collective {}; some later ones were folded away", Count(verified));
  if (!verdict.empty()) return verdict;
  return compared ? fmt::format("Its ranks' calls match{}.", behind) : "";
}

NcclRankRow RowOf(const Ledger& ledger, const CommunicatorNames& names, const NcclSeat& seat) {
  const NcclMember& member = *seat.member;
  NcclRankRow row = {.rank = names.RankOf(seat),
                     .process = seat.process,
                     .state = StateOf(member),
                     .cost = member.cost};
  if (member.size != 0) row.own_rank = member.rank;
  if (member.device != 0) row.device = member.device - 1;
  for (const auto& [key, total] : member.totals) {
    (NcclCall{.operation = total.operation}.point_to_point() ? row.messages : row.collectives) +=
        total.InStretch().calls;
    row.bytes += total.InStretch().bytes;
  }
  const NcclLog& log = ledger.nccl->logs.at(seat.process);
  if (!log.entries.empty()) row.inside = log.functions.at(log.entries[0].call);
  return row;
}

// A socket or a segment does not tell which of a process's ranks it is for.
void ShareWithinProcesses(std::vector<NcclRankRow>& ranks) {
  std::map<ProcessId, std::vector<NcclCost*>> by_process;
  for (NcclRankRow& rank : ranks) by_process[rank.process].push_back(&rank.cost);
  for (const auto& [process, costs] : by_process) {
    for (const auto field : {&NcclCost::shm_bytes, &NcclCost::sockets}) {
      uint64_t left = 0;
      for (const NcclCost* cost : costs) left += cost->*field;
      for (size_t i = 0; i < costs.size(); ++i)
        left -= costs[i]->*field = left / (costs.size() - i);
    }
  }
}

std::vector<NcclOperationRow> OperationsOf(const Blame& blame, const Communicator& communicator) {
  std::map<std::pair<NcclOp, StackId>, std::pair<NcclTotal, ProcessId>> by_stack;
  for (const auto& [process, member] : communicator.seats) {
    for (const auto& [key, total] : member->totals) {
      if (total.InStretch().calls == 0) continue;
      by_stack.try_emplace({total.operation, key.second}, NcclTotal(), process)
          .first->second.first += total.InStretch();
    }
  }
  std::map<std::pair<NcclOp, std::string>, NcclOperationRow> by_site;
  for (const auto& [key, value] : by_stack) {
    const Site site = blame.SiteOf({value.second, key.second});
    by_site
        .try_emplace({key.first, SiteKey(site)}, NcclOperationRow{FunctionOf(key.first), {}, site})
        .first->second.total += value.first;
  }
  std::vector<NcclOperationRow> rows;
  rows.reserve(by_site.size());
  for (auto& [key, row] : by_site) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater(),
                           [](const NcclOperationRow& row) { return row.total.bytes; });
  return rows;
}

}  // namespace

std::shared_ptr<const NcclTable> TabulateNccl(const Blame& blame) {
  const Ledger& ledger = blame.ledger();
  auto table = std::make_shared<NcclTable>();
  if (ledger.nccl == nullptr) return table;
  std::map<uint64_t, uint64_t> ids;  // By lineage.
  for (size_t index = 0; index < ledger.nccl->communicators.size(); ++index)
    ids[ledger.nccl->communicators[index].seats[0].member->lineage] = index + 1;
  ids.erase(0);
  for (size_t index = 0; index < ledger.nccl->communicators.size(); ++index) {
    const CommunicatorNames names(ledger, index);
    const Communicator& communicator = names.communicator();
    const auto& [process, first] = communicator.seats[0];
    CommunicatorRow row = {.id = names.id(),
                           .size = communicator.size,
                           .site = blame.SiteOf({process, static_cast<StackId>(first->stack)}),
                           .agreement = Agreement(ledger, names),
                           .operations = OperationsOf(blame, communicator)};
    if (first->birth != NcclBirth::kUnseen)
      row.made_by = ledger.nccl->logs.at(process).functions.at(first->call);
    if (ids.contains(first->parent_lineage)) row.parent = ids.at(first->parent_lineage);
    for (const NcclSeat& seat : communicator.seats) row.ranks.push_back(RowOf(ledger, names, seat));
    ShareWithinProcesses(row.ranks);
    table->communicators.push_back(std::move(row));
  }
  for (const auto& [process, log] : ledger.nccl->logs)
    table->retired = std::max(table->retired, log.retired);
  return table;
}

}  // namespace gputrace
