#include "tools/diagnose/blame.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <map>
#include <tuple>

#include "spdlog/fmt/fmt.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kHoldersKept = 10;
constexpr size_t kRunnersUp = 2;
// A holder of under a tenth would not have saved the job by letting go.
constexpr uint64_t kRunnerUpShare = 10;

// Work after a refusal counts from this many rounds: a way out of an error takes a few steps.
constexpr uint64_t kLeastRounds = 10;
constexpr Time kBriefWork = kSecond;
// On its way out a program may first save a checkpoint or upload its logs.
constexpr Time kLongWork = 30 * kSecond;

bool Lasted(const LaterWork& work, Time least) {
  return work.rounds >= kLeastRounds && work.span >= least;
}

const Ending& FinalEnding(const Ledger& ledger, ProcessId id) {
  return ledger.processes[ledger.LastImage(id)].ending;
}

}  // namespace

Site Blame::SiteOf(Act act) const {
  const Site& own = OriginOf(act.stack).site;
  if (own.users() || act.stack == 0) return own;
  for (std::optional<ProcessId> id = act.process; id; id = process(*id).parent) {
    Site start = OriginOf(process(*id).started_by).site;
    if (!start.users()) continue;
    start.via = Site::Via::kProcessStart;
    return start;
  }
  return own;
}

std::vector<Holder> Blame::Holders(ResourceId resource, const std::vector<Holding>& holdings,
                                   Order order) const {
  std::map<std::tuple<ProcessId, std::string, What, bool, bool>, std::pair<Holder, uint64_t>>
      merged;
  for (const Holding& holding : holdings) {
    if (holding.amount.count == 0 && holding.amount.bytes == 0) continue;
    const Site site = SiteOf({holding.process, holding.stack});
    auto& [holder, heaviest] =
        merged[{holding.process, fmt::format("{}:{}", site.file, Where(site)), holding.what,
                holding.inherited, holding.name_only}];
    // The heaviest holding speaks for the rest.
    if (Weight(holding.amount, order) >= heaviest) {
      heaviest = Weight(holding.amount, order);
      holder.resource = resource;
      holder.process = holding.process;
      holder.before_attach = BeforeAttach(holding.process, holding.inherited, holding.stack);
      holder.owner = holder.before_attach ? "before-attach"
                     : holding.untraced   ? "untraced"
                     : holding.stack != 0 ? OriginOf(holding.stack).owner
                     : holding.inherited  ? "inherited"
                                          : "unknown";
      holder.what = holding.what.empty() ? resource->name : holding.what;
      holder.inherited = holding.inherited;
      holder.untraced = holding.untraced;
      holder.name_only = holding.name_only;
      holder.example = holding.example;
      holder.site = site;
      holder.stack = holding.stack;
      holder.released = holding.released;
      if (holding.creator) {
        holder.creator = holding.creator->process;
        holder.creator_site = SiteOf(*holding.creator);
      }
    }
    holder.amount.count += holding.amount.count;
    holder.amount.bytes += holding.amount.bytes;
    for (const auto& [size, count] : holding.sizes) holder.sizes[size] += count;
    holder.arrivals.insert(holder.arrivals.end(), holding.arrivals.begin(), holding.arrivals.end());
  }
  std::vector<Holder> holders;
  holders.reserve(merged.size());
  for (auto& [key, entry] : merged) holders.push_back(std::move(entry.first));
  std::ranges::stable_sort(holders, std::greater(), [&](const Holder& holder) {
    return std::pair(Weight(holder.amount, order), holder.amount.count);
  });
  return holders;
}

bool Blame::HasLoaded(ProcessId id, std::string_view prefix) const {
  return std::ranges::any_of(process(id).libraries, [&](uint32_t library) {
    return BaseName(ledger_.stacks.libraries[library].path).starts_with(prefix);
  });
}

ProcessId Blame::RootOf(ProcessId id) const {
  while (process(id).parent) id = *process(id).parent;
  return ledger_.LastImage(id);
}

std::string Blame::Who(ProcessId id) const {
  const Process& who = process(id);
  std::string text = fmt::format("pid {}", who.pid);
  if (who.rank) text = fmt::format("rank {}, {}", *who.rank, text);
  const auto elsewhere = [&](const Monitoring& place) { return place.host != who.host; };
  return std::ranges::any_of(ledger_.monitors, elsewhere) ? text + " on " + who.host : text;
}

bool Blame::EndedBadly(ProcessId id) const {
  for (std::optional<ProcessId> at = id; at; at = process(*at).parent) {
    if (FinalEnding(ledger_, *at).failed()) return true;
  }
  return false;
}

bool Blame::EndedWell(ProcessId id) const {
  return FinalEnding(ledger_, id).how == Ending::How::kExited && !EndedBadly(id);
}

bool Blame::IsWorker(ProcessId id) const {
  const Process& own = process(id);
  if (!own.parent || process(*own.parent).rank != own.rank) return false;
  return (own.forked && !own.successor) || process(*own.parent).python_version != 0;
}

bool Blame::WasStopped(ProcessId id) const {
  const Ending& ending = FinalEnding(ledger_, id);
  return ending.how == Ending::How::kSignalled &&
         (ending.code == SIGTERM || ending.code == SIGINT || ending.code == SIGHUP ||
          ending.code == SIGKILL);
}

bool Blame::WentOn(const Failure& failure) const {
  const Ending& ending = FinalEnding(ledger_, failure.process);
  const bool own_end = ending.failed() && !ending.vanished() && !WasStopped(failure.process);
  return Lasted(failure.same_work, kBriefWork) ||
         Lasted(failure.any_work, own_end || IsWorker(failure.process) ? kLongWork : kBriefWork);
}

// Printing a traceback opens files too, so any success of the call counts only in a job that ended
// well. Such a job has also done without the memory or the name that it was refused.
bool Blame::Survived(const Failure& failure) const {
  const Ending& ending = process(failure.process).ending;
  const bool end_known = ending.how != Ending::How::kUnknown && !ending.exit_lost;
  const bool dispensable = failure.shortage == Shortage::kMemory || failure.error == EEXIST;
  return failure.recovered || Lasted(failure.same_work, kBriefWork) ||
         (dispensable && (EndedWell(failure.process) || WentOn(failure))) ||
         (failure.call_worked_later && end_known && !EndedBadly(failure.process));
}

std::vector<const Failure*> Blame::Leads(Shortage shortage) const {
  std::map<std::pair<ProcessId, uint64_t>, const Failure*> leads;
  const auto rank = [&](const Failure& failure) {
    return std::pair((Survived(failure) || WentOn(failure)) && EndedBadly(failure.process),
                     failure.time);
  };
  for (const Failure& failure : ledger_.failures) {
    if (failure.shortage != shortage || failure.superseded) continue;
    const Failure*& lead = leads[{failure.process, failure.episode}];
    if (lead == nullptr || rank(failure) < rank(*lead)) lead = &failure;
  }
  std::vector<const Failure*> all;
  all.reserve(leads.size());
  for (const auto& [episode, lead] : leads) all.push_back(lead);
  return all;
}

Finding Blame::Begin(const Cause& cause, const Failure& failure, std::string_view headline) const {
  std::string summary =
      fmt::format("{}: {} failed with {} ({}, {} in)", headline, CallName(failure.call),
                  ErrorName(failure.error), Who(failure.process), Duration(failure.time));
  Severity severity = Severity::kError;
  if (Survived(failure)) {
    severity = Severity::kNote;
    summary += ", and the job recovered";
    if (failure.earlier_runs != 0) summary += " " + Count(failure.earlier_runs + 1, "time");
  } else if (EndedWell(failure.process)) {
    // It may have fallen back on something else, or lost a thread and its work.
    severity = Severity::kWarning;
    summary += ", though the job ended well";
  } else if (WentOn(failure)) {
    severity = Severity::kWarning;
    summary += ", though the job went on";
  }
  return {.cause = &cause,
          .severity = severity,
          .summary = std::move(summary),
          .processes = {failure.process},
          .failure = FailedCall{failure.call, ErrorName(failure.error), failure.process,
                                failure.time, failure.size, failure.name,
                                SiteOf({failure.process, failure.stack}), failure.stack},
          .time = failure.time};
}

void Blame::Involve(Finding& finding, ProcessId id) const {
  finding.processes.insert(id);
  if (const auto rank = process(id).rank) finding.ranks.insert(*rank);
}

void Blame::Accuse(Finding& finding, std::vector<Holder> holders) const {
  if (holders.size() > kHoldersKept) holders.resize(kHoldersKept);
  if (!holders.empty()) {
    Involve(finding, holders[0].process);
    if (!finding.identity) finding.identity = {.site = SiteKey(holders[0].site)};
  }
  finding.holders = std::move(holders);
}

std::string Where(const Site& site) {
  const std::string name = site.file.substr(site.file.rfind('/') + 1);
  if (site.line != 0) return fmt::format("{}:{}", name, site.line);
  if (name.empty()) return "an unknown place";
  return site.function.empty() ? name : fmt::format("{} in {}", site.function, name);
}

std::string SiteKey(const Site& site) { return site.file + Where(site); }

bool AddAsEffect(std::vector<Finding>& causes, const Finding& effect,
                 const std::function<bool(Finding& cause)>& tells) {
  for (Finding& cause : causes) {
    if (&cause == &effect || (cause.suppressed_by && !effect.suppressed_by) || !tells(cause))
      continue;
    cause.effects.push_back(effect);
    return true;
  }
  return false;
}

const Site* BlamedSite(const Finding& finding) {
  if (!finding.holders.empty()) return &finding.holders[0].site;
  return finding.failure ? &finding.failure->site : nullptr;
}

void AddRunnersUp(Finding& finding, const std::vector<Holder>& holders, Order order,
                  uint64_t total) {
  for (size_t i = 1; i < holders.size() && i <= kRunnersUp; ++i) {
    const Holder& holder = holders[i];
    if (Weight(holder.amount, order) < total / kRunnerUpShare) break;
    std::string text = "Also held: " + Count(holder.amount.count, holder.what);
    if (order == Order::kByBytes) text += ", " + Bytes(holder.amount.bytes);
    if (holder.untraced && order == Order::kByBytes) {
      finding.evidence.push_back(
          {fmt::format("Another {} is not traced.", Bytes(holder.amount.bytes))});
    } else if (holder.site.via == Site::Via::kUnknown) {
      finding.evidence.push_back({text + (holder.before_attach ? ", from before the attach."
                                          : holder.inherited   ? ", inherited."
                                                               : ".")});
    } else {
      finding.evidence.push_back({text + ", from", holder.site});
    }
  }
}

std::string CommonSize(const Holder& holder) {
  const auto common =
      std::ranges::max_element(holder.sizes, {}, [](const auto& size) { return size.second; });
  if (common == holder.sizes.end() || common->second < 2 ||
      common->second * 4 < holder.amount.count * 3) {
    return "";
  }
  return fmt::format("{}{} each", common->second == holder.amount.count ? "" : "mostly ",
                     Bytes(common->first));
}

}  // namespace gputrace
