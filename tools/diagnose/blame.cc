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
  std::map<std::tuple<ProcessId, std::string, What, bool, bool, std::optional<TensorRole>>,
           std::pair<Holder, uint64_t>>
      merged;
  for (const Holding& holding : holdings) {
    if (holding.amount.count == 0 && holding.amount.bytes == 0) continue;
    const Site site = SiteOf({holding.process, holding.stack});
    auto& [holder, heaviest] =
        merged[{holding.process, fmt::format("{}:{}", site.file, Where(site)), holding.what,
                holding.inherited, holding.name_only, holding.role}];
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
      holder.role = holding.role;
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
  const auto rank = process(id).rank;
  return rank ? fmt::format("rank {}, {}", *rank, Pid(id)) : Pid(id);
}

std::string Blame::Pid(ProcessId id) const {
  const Process& who = process(id);
  const std::string text = fmt::format("pid {}", who.pid);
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

// A program may clear up after a full disk, so that later writes work, and still fail of it.
bool Blame::DiedOf(const Failure& failure) const {
  const Raised* raised = process(failure.process).FatalException();
  return failure.shortage == Shortage::kDisk && raised != nullptr && raised->time >= failure.time &&
         raised->time <= failure.last_time + kLongWork &&
         SameSite(SiteOf({failure.process, raised->stack}),
                  SiteOf({failure.process, failure.stack}));
}

// The thread that was refused came to another line, and there met a mistake of the program's own.
bool Blame::DiedOfOwnBug(const Failure& failure) const {
  constexpr std::array kMistakes = {"KeyError", "IndexError", "ZeroDivisionError", "AssertionError",
                                    "ValueError"};
  const Raised* raised = process(failure.process).FatalException();
  if (raised == nullptr || raised->chained || raised->thread != failure.thread ||
      raised->time < failure.last_time || std::ranges::count(kMistakes, raised->type) == 0) {
    return false;
  }
  const Origin& origin = OriginOf(raised->stack);
  return origin.direct && !SameSite(origin.site, SiteOf({failure.process, failure.stack}));
}

bool Blame::WentOn(const Failure& failure) const {
  if (DiedOf(failure)) return false;
  if (DiedOfOwnBug(failure)) return true;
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
  if (DiedOf(failure)) return false;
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

Finding Blame::Begin(const Cause& cause, const Failure& failure) const {
  // A job that ended well may have fallen back on something else, or lost a thread and its work.
  const Sequel sequel = Survived(failure)            ? Sequel::kRecovered
                        : EndedWell(failure.process) ? Sequel::kEndedWell
                        : WentOn(failure)            ? Sequel::kWentOn
                                                     : Sequel::kNone;
  return {.cause = &cause,
          .severity = SeverityAfter(sequel),
          .processes = {failure.process},
          .failure = FailedCall{failure.call,
                                ErrorName(failure.error),
                                failure.process,
                                failure.time,
                                failure.size,
                                failure.name,
                                SiteOf({failure.process, failure.stack}),
                                failure.stack,
                                {Resource::Provider::kKernel, failure.error},
                                std::nullopt,
                                sequel},
          .time = failure.time,
          .refusal = &failure};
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
  if (site.cell != 0) return fmt::format("cell {}, line {}", site.cell, site.line);
  const std::string name = site.file.substr(site.file.rfind('/') + 1);
  if (site.line != 0) return fmt::format("{}:{}", name, site.line);
  if (name.empty()) return "an unknown place";
  return site.function.empty() ? name : fmt::format("{} in {}", site.function, name);
}

std::string SiteKey(const Site& site) { return site.file + Where(site); }

const Site* BlamedSite(const Finding& finding) {
  if (!finding.holders.empty()) return &finding.holders[0].site;
  if (!finding.waits.empty()) return &finding.waits[0].site;
  return finding.failure ? &finding.failure->site : nullptr;
}

}  // namespace gputrace
