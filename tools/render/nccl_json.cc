#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/render/json_values.h"
#include "tools/render/nccl.h"

namespace gputrace {
namespace {

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json RankAsJson(const NcclRankRow& row) {
  return {{"rank", row.rank},
          {"communicator_rank", OrNull(row.own_rank)},
          {"process", row.process},
          {"device", OrNull(row.device)},
          {"state", row.state},
          {"collectives", row.collectives},
          {"messages", row.messages},
          {"bytes", row.bytes},
          {"gpu_bytes", row.cost.gpu_bytes},
          {"shm_bytes", row.cost.shm_bytes},
          {"sockets", row.cost.sockets},
          {"inside", TextOrNull(row.inside)}};
}

}  // namespace

Json CommunicatorsAsJson(const Report& report) {
  Json list = Json::array();
  for (const CommunicatorRow& row : report.nccl->communicators) {
    Json ranks = Json::array();
    for (const NcclRankRow& rank : row.ranks) ranks.push_back(RankAsJson(rank));
    Json operations = Json::array();
    for (const auto& [function, total, site] : row.operations) {
      operations.push_back({{"function", function},
                            {"calls", total.calls},
                            {"captured", total.captured},
                            {"bytes", total.bytes},
                            {"site", Of(site)}});
    }
    list.push_back({{"id", row.id},
                    {"parent", OrNull(row.parent)},
                    {"size", row.size != 0 ? Json(row.size) : Json()},
                    {"made_by", TextOrNull(row.made_by)},
                    {"site", Of(row.site)},
                    {"agreement", row.agreement},
                    {"ranks", ranks},
                    {"operations", operations}});
  }
  return list;
}

Json PartingAsJson(const Finding& finding) {
  if (finding.parting == nullptr) return {};
  const Parting& parting = *finding.parting;
  return {{"communicator", parting.communicator},
          {"agreed", parting.agreed},
          {"position", parting.position != 0 ? Json(parting.position) : Json()},
          {"ranks", parting.ranks}};
}

}  // namespace gputrace
