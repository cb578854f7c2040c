// Fields are only ever added: programs are written against them.
#include "tools/diagnose/blame.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/render/json_values.h"
#include "tools/render/render.h"

namespace gputrace {
namespace {

constexpr size_t kSizesListed = 8;

Json Of(const Ending& ending) {
  static constexpr std::array kHows = {"unknown",  "running",  "exited",  "signalled",
                                       "replaced", "vanished", "disarmed"};
  Json json = {{"how", kHows[static_cast<size_t>(ending.how)]}, {"time", Seconds(ending.time)}};
  if (ending.how == Ending::How::kExited) json["status"] = ending.code;
  if (ending.how == Ending::How::kSignalled) json["signal"] = ending.code;
  return json;
}

Json Of(const KeptBy& kept) {
  const inspect::Keeper& keeper = kept.keeper;
  return {{"path", keeper.path},
          {"type", keeper.type},
          {"length", keeper.length ? Json(*keeper.length) : Json()},
          {"bound", keeper.bound ? Json(*keeper.bound) : Json()},
          {"how", NameOf(keeper.how)},
          {"site", kept.site ? Of(*kept.site) : Json()},
          {"cycle", keeper.cycle},
          {"amount", kept.total},
          {"time", Seconds(kept.seen)}};
}

Json Of(const ResourceRow& row) {
  return {{"resource", row.resource->name}, {"process", row.process},
          {"acquired", row.acquired},       {"released", row.released},
          {"inherited", row.inherited},     {"untraced", row.untraced},
          {"live", row.live.count},         {"live_bytes", row.live.bytes},
          {"peak", row.peak.count},         {"peak_bytes", row.peak.bytes},
          {"limit", CountOrNull(row.limit)}};
}

Json Of(const ItemRow& row) {
  const Item& item = row.item;
  return {{"resource", item.resource},
          {"process", row.process},
          {"key", item.key},
          {"bytes", item.size},
          {"what", item.what},
          {"name", item.name},
          {"inherited", item.inherited},
          {"untraced", item.untraced},
          {"site", Of(row.site)},
          {"before_attach", row.before_attach}};
}

Json Of(const StepReport& step) {
  const auto remedy = [](const Remedy& at) {
    return Json{{"change", NameOf(at.kind)}, {"parts", at.parts}};
  };
  const auto fit = [&](const Fit& at) {
    return Json{{"changes", Each(at.remedies, remedy)}, {"peak", at.peak}};
  };
  return {{"number", CountOrNull(step.number)},
          {"leak", CountOrNull(step.leak)},
          {"leak_steps", CountOrNull(step.leak_steps)},
          {"needs", step.needs},
          {"at_least", step.at_least},
          {"room", step.room},
          {"fits", Each(step.fits, fit)}};
}

Json Of(const CardTable& card) {
  Json roles = Json::object();
  for (const TensorRole role : kRoleOrder) roles[std::string(NameOf(role))] = card.tensors[role];
  const auto module = [](const TensorSplit::Module& at) {
    return Json{{"module", at.name}, {"bytes", at.bytes}};
  };
  static constexpr std::array kParts = {"", "live", "idle", "allocated"};
  const auto row = [](const CardRow& at) {
    return Json{{"owner", at.owner},
                {"part", kParts[static_cast<size_t>(at.part)]},
                {"bytes", at.bytes},
                {"inferred", at.inferred}};
  };
  return {{"uuid", card.uuid},
          {"name", card.name},
          {"device", card.device},
          {"host", card.host},
          {"process", card.process},
          {"moment", card.at_failure ? "failure" : "peak"},
          {"time", Seconds(card.time)},
          {"capacity", card.capacity},
          {"measured", card.measured},
          {"largest_free_block", card.largest_free_block},
          {"releasable", card.releasable},
          {"managed", card.managed},
          {"headroom", card.headroom},
          {"rows", Each(card.rows, row)},
          {"roles", roles},
          {"modules", Each(card.tensors.modules, module)}};
}

Json Of(const HostParts& parts) {
  Json json = Json::object();
  for (const auto& [part, bytes] : parts) json[part] = bytes;
  return json;
}

Json Of(const HostTable& table) {
  static constexpr std::array kOwners = {"processes", "shared", "others", "free"};
  const auto row = [](const HostRow& at) {
    return Json{{"owner", kOwners[static_cast<size_t>(at.owner)]},
                {"processes", at.processes},
                {"bytes", at.bytes},
                {"parts", Of(at.parts)}};
  };
  return {{"host", table.host},
          {"cgroup", TextOrNull(table.cgroup)},
          {"moment", table.at_kill ? "kill" : "peak"},
          {"time", Seconds(table.time)},
          {"limit", table.limit},
          {"used", table.used},
          {"rows", Each(table.rows, row)}};
}

Json Of(const Folded& folded) {
  const auto totals = [](const auto& entry) {
    return Json{{"resource", entry.first},
                {"acquired", entry.second.acquired},
                {"released", entry.second.released}};
  };
  return {{"until", Seconds(folded.until.value_or(0))},
          {"divided", folded.divided},
          {"processes", folded.processes},
          {"failed", folded.failed},
          {"resources", Each(folded.resources, totals)}};
}

Json Of(const Phase& phase) {
  return {{"text", phase.text},     {"in", phase.in},       {"during", phase.during},
          {"raised", phase.raised}, {"after", phase.after}, {"before", phase.before}};
}

Json Of(const GrowthPerMark& rate) {
  return {{"per", rate.per},
          {"resource", rate.resource->name},
          {"unit", UnitName(rate.in_bytes)},
          {"amount", rate.amount}};
}

Json Of(const NcclRankRow& row) {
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

Json Of(const NcclOperationRow& row) {
  return {{"function", row.function},
          {"calls", row.total.calls},
          {"captured", row.total.captured},
          {"bytes", row.total.bytes},
          {"site", Of(row.site)}};
}

Json Of(const CommunicatorRow& row) {
  const auto plain = [](const auto& item) { return Of(item); };
  return {{"id", row.id},
          {"parent", OrNull(row.parent)},
          {"size", CountOrNull(row.size)},
          {"made_by", TextOrNull(row.made_by)},
          {"site", Of(row.site)},
          {"agreement", row.agreement},
          {"ranks", Each(row.ranks, plain)},
          {"operations", Each(row.operations, plain)}};
}

Json Of(const Parting& parting) {
  return {{"communicator", parting.communicator},
          {"agreed", parting.agreed},
          {"position", CountOrNull(parting.position)},
          {"ranks", parting.ranks}};
}

class JsonReport {
 public:
  JsonReport(const Report& report, StackSource& stacks) : report_(report), stacks_(stacks) {}

  Json Build() {
    const auto plain = [](const auto& item) { return Of(item); };
    Json json = {{"schema", kSchema},
                 {"traces", report_.traces},
                 {"duration", Seconds(report_.duration)},
                 {"findings", Each(report_.findings,
                                   [&](const Finding& finding) { return OfFinding(finding); })}};
    if (report_.subject == Subject::kOom) {
      json["hosts"] = Each(report_.hosts, plain);
      json["cards"] = Each(report_.cards, [&](const CardTable& card) {
        Json entry = Of(card);
        entry["holders"] = OfHolders(card.holders);
        return entry;
      });
    }
    if (report_.nccl != nullptr) json["communicators"] = Each(report_.nccl->communicators, plain);
    for (const Section& section : report_.sections) json[section.key] = OfHolders(section.holders);
    if (!report_.items.empty()) json["items"] = Each(report_.items, plain);
    if (report_.subject == Subject::kCalls) {
      json["calls"] = Each(report_.calls, [](const auto& call) {
        return Json{{"function", call.first},
                    {"resource", call.second.resource},
                    {"calls", call.second.calls},
                    {"failures", call.second.failures}};
      });
    }
    json["resources"] = Each(report_.resources, plain);
    json["processes"] =
        Each(report_.processes, [&](const ProcessRow& process) { return OfProcess(process); });
    json["libraries"] = Each(report_.libraries, [](const LibraryRow& library) {
      return Json{{"path", library.path},
                  {"version", library.version},
                  {"build_id", Hex(library.build_id)}};
    });
    if (report_.stretch) json["stretch"] = Of(*report_.stretch);
    json["other_kills"] = report_.other_kills;
    json["suppressions"] = Each(report_.suppressions, [&](const SuppressionRow& row) {
      return Json{{"rule", row.rule.text},
                  {"file", row.rule.source},
                  {"line", row.rule.source_line},
                  {"count", row.hidden.size()},
                  {"kept", row.kept},
                  {"findings",
                   Each(row.hidden, [&](const Finding& finding) { return OfFinding(finding); })}};
    });
    if (report_.folded.until) json["folded"] = Of(report_.folded);
    json["gaps"] = report_.gaps;
    return json;
  }

  Json Build(const Finding& finding) { return OfFinding(finding); }

 private:
  Json OfStack(StackId stack) {
    return Each(stacks_.FramesOf(stack), [](const Frame& frame) { return Of(frame); });
  }

  Json OfWaiter(const Waiter& waiter) {
    return {{"process", waiter.process},
            {"rank", OrNull(report_.processes[waiter.process].rank)},
            {"ranks", waiter.ranks},
            {"thread", waiter.thread},
            {"waits_for", NameOf(waiter.awaited)},
            {"detail", waiter.detail},
            {"site", Of(waiter.site)},
            {"stack", OfStack(waiter.stack)}};
  }

  Json OfProcess(const ProcessRow& process) {
    Json json = {{"id", &process - report_.processes.data()},
                 {"pid", process.pid},
                 {"host", process.host},
                 {"rank", OrNull(process.rank)},
                 {"parent", OrNull(process.parent)},
                 {"command", process.command},
                 {"python", TextOrNull(process.python)},
                 {"start", Seconds(process.start)},
                 {"end", Of(process.ending)}};
    const LastPlace place = process.last_place.value_or(LastPlace());
    const Json where = {{"site", Of(place.site)}, {"stack", OfStack(place.stack)}};
    if (const auto& raised = process.exception) {
      json["end"]["exception"] = {{"type", raised->type}, {"message", raised->message}};
      json["end"]["exception"].update(where);
    } else if (process.last_place) {
      json["end"].update(where);
    }
    if (const auto& peak = process.peak_memory) {
      json["sampled_peak"] = {{"address_space", peak->address_space},
                              {"resident", peak->resident},
                              {"anonymous", peak->anonymous},
                              {"shared", peak->shared},
                              {"threads", peak->threads}};
    }
    return json;
  }

  Json OfHolders(const std::vector<Holder>& holders) {
    return Each(holders, [&](const Holder& holder) {
      std::vector<std::pair<uint64_t, uint64_t>> sizes(holder.sizes.begin(), holder.sizes.end());
      std::ranges::stable_sort(sizes, std::greater(), [](const auto& size) { return size.second; });
      sizes.resize(std::min(sizes.size(), kSizesListed));
      Json json = {{"resource", holder.resource->name},
                   {"process", holder.process},
                   {"pid", report_.processes[holder.process].pid},
                   {"owner", holder.owner},
                   {"what", holder.what},
                   {"count", holder.amount.count},
                   {"bytes", holder.amount.bytes},
                   {"inherited", holder.inherited},
                   {"example", holder.example},
                   {"sizes", Each(sizes,
                                  [](const auto& size) {
                                    return Json{{"bytes", size.first}, {"count", size.second}};
                                  })},
                   {"site", Of(holder.site)},
                   {"stack", OfStack(holder.stack)},
                   {"role", holder.role ? Json(NameOf(*holder.role)) : Json()},
                   {"kept_by", holder.kept_by ? Of(*holder.kept_by) : Json()}};
      if (const auto& call = holder.native) {
        json["native"] = {{"function", call->function}, {"beneath", call->beneath},
                          {"library", call->library},   {"version", call->version},
                          {"address", call->address},   {"file", call->file},
                          {"line", call->line}};
      }
      if (holder.creator) {
        json["creator"] = {{"process", *holder.creator},
                           {"pid", report_.processes[*holder.creator].pid},
                           {"site", Of(holder.creator_site)}};
      }
      return json;
    });
  }

  Json OfFinding(const Finding& finding) {
    Json failure;
    if (const auto& failed = finding.failure) {
      failure = {{"call", failed->call},       {"error", failed->error},
                 {"process", failed->process}, {"time", Seconds(failed->time)},
                 {"bytes", failed->size},      {"name", failed->name},
                 {"site", Of(failed->site)},   {"stack", OfStack(failed->stack)}};
    }
    const auto sentence = [](const Evidence& line) {
      return line.site ? (line.text.empty() ? "At" : line.text) + " " + Where(*line.site)
                       : line.text;
    };
    return {{"kind", finding.cause->kind->name},
            {"cause", finding.cause->name},
            {"severity", NameOf(finding.severity)},
            {"summary", finding.summary},
            {"evidence", Each(finding.evidence, sentence)},
            {"advice", finding.advice},
            {"processes", finding.processes},
            {"ranks", finding.ranks},
            {"failure", failure},
            {"pattern", finding.pattern ? Json(NameOf(*finding.pattern)) : Json()},
            {"step", finding.step ? Of(*finding.step) : Json()},
            {"card", finding.card ? Of(*finding.card) : Json()},
            {"host", finding.host ? Of(*finding.host) : Json()},
            {"split", finding.split.empty() ? Json() : Of(finding.split)},
            {"parting", finding.parting != nullptr ? Of(*finding.parting) : Json()},
            {"waits", Each(finding.waits, [&](const Waiter& waiter) { return OfWaiter(waiter); })},
            {"forecast", finding.forecast ? Of(*finding.forecast) : Json()},
            {"phase", finding.phase ? Of(*finding.phase) : Json()},
            {"growth_per", Each(finding.growth_per, [](const auto& rate) { return Of(rate); })},
            {"holders", OfHolders(finding.holders)},
            {"effects",
             Each(finding.effects, [&](const Finding& effect) { return OfFinding(effect); })}};
  }

  const Report& report_;
  StackSource& stacks_;
};

}  // namespace

void RenderJson(const Report& report, StackSource& stacks, std::ostream& out) {
  Print(JsonReport(report, stacks).Build(), 2, out);
}

void RenderJson(const Report& report, const Finding& finding, StackSource& stacks,
                std::ostream& out) {
  Print(JsonReport(report, stacks).Build(finding), -1, out);
}

}  // namespace gputrace
