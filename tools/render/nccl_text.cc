#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/render/captions.h"
#include "tools/render/text_parts.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kCommunicatorsListed = 4;
constexpr size_t kGroupsListed = 4;

// Ranks that fared alike share a row, which has the most that any of them cost.
struct Alike {
  NcclRankRow row;
  std::set<int> ranks;
  std::set<int> devices;
  std::set<std::string> hosts;
};

void WriteRanks(const Report& report, const CommunicatorRow& communicator, bool all, Page& page) {
  std::map<std::tuple<int, uint64_t, uint64_t, std::string, std::string>, Alike> groups;
  for (const NcclRankRow& row : communicator.ranks) {
    Alike& group =
        groups
            .try_emplace({all ? row.rank : 0, row.collectives, row.messages, row.state, row.inside},
                         Alike{row})
            .first->second;
    group.ranks.insert(row.rank);
    if (row.device) group.devices.insert(static_cast<int>(*row.device));
    group.hosts.insert(report.processes[row.process].host);
    group.row.bytes = std::max(group.row.bytes, row.bytes);
    for (const auto field : {&NcclCost::gpu_bytes, &NcclCost::shm_bytes, &NcclCost::sockets})
      group.row.cost.*field = std::max(group.row.cost.*field, row.cost.*field);
  }
  Rows rows = {{"ranks", "host", "GPU", ">collectives", ">messages", ">data", ">GPU memory", ">shm",
                ">sockets", "state"}};
  for (const auto& [key, group] : groups) {
    if (!all && rows.size() > kGroupsListed) break;
    const NcclRankRow& row = group.row;
    rows.push_back(
        {Ranges(group.ranks),
         group.hosts.size() == 1 ? *group.hosts.begin() : Count(group.hosts.size(), "host"),
         Ranges(group.devices), Count(row.collectives), CountOrBlank(row.messages),
         BytesOrBlank(row.bytes), BytesOrBlank(row.cost.gpu_bytes),
         BytesOrBlank(row.cost.shm_bytes), CountOrBlank(row.cost.sockets),
         row.state + (row.inside.empty() ? "" : ", in " + row.inside)});
  }
  page.Table(rows);
  WriteOmitted(groups.size() + 1 - rows.size(), page);
}

void WriteOperations(const CommunicatorRow& communicator, bool all, Page& page) {
  if (communicator.operations.empty()) return;
  Rows rows = {{"of all ranks", ">calls", ">in graphs", ">data", "site"}};
  for (const auto& [function, total, site] : communicator.operations) {
    if (!all && rows.size() > kGroupsListed) break;
    rows.push_back({function, Count(total.calls), CountOrBlank(total.captured), Bytes(total.bytes),
                    SiteCell(site)});
  }
  page.Table(rows);
  WriteOmitted(communicator.operations.size() + 1 - rows.size(), page);
}

void Write(const Report& report, const CommunicatorRow& row, bool all, Page& page) {
  page.Heading(Title(row));
  if (!row.agreement.empty()) page.Paragraph("  ", row.agreement);
  WriteRanks(report, row, all, page);
  WriteOperations(row, all, page);
}

}  // namespace

void WriteCommunicators(const Report& report, bool all, Page& page) {
  const NcclTable& table = *report.nccl;
  if (table.communicators.empty()) {
    page.Break();
    return page.Paragraph("", "No communicator was seen.");
  }
  // Those that findings name, and then the busiest.
  std::vector<std::tuple<bool, uint64_t, const CommunicatorRow*>> order;
  for (const CommunicatorRow& row : table.communicators) {
    const bool named = std::ranges::any_of(report.findings, [&](const Finding& finding) {
      return finding.parting != nullptr && finding.parting->communicator == row.id;
    });
    uint64_t bytes = 0;
    for (const NcclRankRow& rank : row.ranks) bytes += rank.bytes;
    order.emplace_back(!named, ~bytes, &row);
  }
  std::ranges::sort(order);
  if (!all) order.resize(std::min(order.size(), kCommunicatorsListed));
  std::ranges::sort(order, {}, [](const auto& entry) { return std::get<2>(entry)->id; });
  for (const auto& [unnamed, bytes, row] : order) Write(report, *row, all, page);
  if (order.size() < table.communicators.size() || table.retired != 0) page.Break();
  WriteOmitted(table.communicators.size() - order.size(), page);
  if (table.retired != 0) {
    page.Paragraph("  ", fmt::format("and at least {} destroyed earlier", Count(table.retired)),
                   Ink::kPlain, Ink::kDim);
  }
}

}  // namespace gputrace
