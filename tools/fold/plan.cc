#include "tools/fold/plan.h"

#include <algorithm>
#include <set>

#include "spdlog/fmt/fmt.h"
#include "tools/ledger/nccl.h"

namespace gputrace {
namespace {

// Fewer of anything than this are no leak, whatever the diagnoses' own thresholds.
constexpr uint64_t kLeastGrowth = 8;

// Of all the processes that have a trait, the first, the last and the one with most of it.
class Examples {
 public:
  void Add(ProcessId id, const Process& process, const std::string& trait, uint64_t amount = 0) {
    const auto [entry, added] = traits_.try_emplace({process.rank, trait}, Holders{id, id, id});
    Holders& holders = entry->second;
    holders.first = std::min(holders.first, id);
    holders.last = std::max(holders.last, id);
    if (amount > holders.amount) holders = {holders.first, holders.last, id, amount};
  }

  void Mark(std::vector<bool>& wanted) const {
    for (const auto& [trait, holders] : traits_)
      wanted[holders.first] = wanted[holders.last] = wanted[holders.most] = true;
  }

 private:
  struct Holders {
    ProcessId first;
    ProcessId last;
    ProcessId most;
    uint64_t amount = 0;
  };
  std::map<std::pair<std::optional<int>, std::string>, Holders> traits_;
};

void AddTraits(const Ledger& ledger, ProcessId id, Examples& examples) {
  const Process& process = ledger.processes[id];
  const auto path = [&](StackId stack) { return ledger.stacks.PathOf(stack); };
  const auto add = [&](const std::string& trait, uint64_t amount = 0) {
    examples.Add(id, process, trait, amount);
  };
  const std::string started = fmt::format("started {}", path(process.started_by));
  add(started, process.peak_memory ? process.peak_memory->resident : 0);
  if (process.ending.failed()) {
    add(fmt::format("{} ended {} {}", started, static_cast<int>(process.ending.how),
                    process.ending.code));
  }
  if (ledger.nccl != nullptr && ledger.nccl->logs.contains(id)) add("nccl");
  if (!process.whole()) add("lost records");
  if (process.untraced_fds != 0) add("untraced", process.untraced_fds);
  if (!process.memory.copied.empty()) add("copied", process.memory.copied.points().back().high);
  for (const CardUse& use : process.cards)
    add(fmt::format("card {} {}", use.card, path(use.context.value_or(0))), use.peak_bytes);
  for (const Misuse& misuse : process.misuses)
    add(fmt::format("misuse {} {}", misuse.call, path(misuse.stack)));
  for (const auto& [resource, account] : process.accounts) {
    for (const Tally& tally : account.tallies) {
      const uint64_t peak = tally.peak.count;
      if (!tally.inherited && peak >= kLeastGrowth && resource != format::kHeap)
        add(fmt::format("held {} {}", resource, path(tally.stack)), peak);
    }
    if (resource == format::kHeap) add(started + " heap", account.peak.bytes);
  }
}

// The processes whose failures are kept too.
std::vector<bool> Wanted(const Survey& survey, size_t recent) {
  const Ledger& ledger = survey.ledger;
  std::vector<bool> wanted(ledger.processes.size());
  std::vector<std::pair<uint64_t, ProcessId>> finished;
  Examples examples;
  for (ProcessId id = 0; id < wanted.size(); ++id) {
    const auto time = survey.files[survey.file_of[id]].finished;
    wanted[id] = !time || id == 0;
    if (time) finished.emplace_back(*time, id);
    AddTraits(ledger, id, examples);
  }
  for (const Failure& failure : ledger.failures) {
    examples.Add(failure.process, ledger.processes[failure.process],
                 fmt::format("failed {} {} {} {}", failure.call, failure.error,
                             ledger.stacks.PathOf(failure.stack), failure.recovered));
  }
  examples.Mark(wanted);
  std::ranges::sort(finished, std::greater());
  finished.resize(std::min(finished.size(), recent));
  for (const auto& [time, id] : finished) wanted[id] = true;
  return wanted;
}

class Planner {
 public:
  explicit Planner(const Survey& survey) : survey_(survey), ledger_(survey.ledger) {
    plan_.files.resize(survey.files.size());
  }

  Plan Make(size_t recent) {
    const std::vector<bool> wanted = Wanted(survey_, recent);
    std::vector<const Failure*> failures;
    for (const Failure& failure : ledger_.failures) {
      if (wanted[failure.process]) failures.push_back(&failure);
    }
    std::ranges::stable_sort(failures, {}, &Failure::time);
    for (const Failure* failure : failures) AddFailure(*failure);
    AddPeaks();
    std::ranges::stable_sort(plan_.moments, {}, &Moment::time);

    std::vector<uint64_t> shared;
    for (const Moment& moment : plan_.moments) {
      if (moment.sight > Sight::kOwn) shared.push_back(moment.time);
    }
    for (ProcessId id = 0; id < wanted.size(); ++id) {
      const auto seen =
          std::ranges::lower_bound(shared, survey_.TimeOf(ledger_.processes[id].start));
      const auto finished = survey_.files[survey_.file_of[id]].finished;
      if (wanted[id] || (seen != shared.end() && *seen <= finished)) KeepWhole(id);
    }
    return std::move(plan_);
  }

 private:
  // With all that it has inherited from, and what it went on to be.
  void KeepWhole(ProcessId id) {
    if (predecessors_.empty()) {
      predecessors_.resize(ledger_.processes.size());
      for (ProcessId other = 0; other < predecessors_.size(); ++other) {
        if (const auto next = ledger_.processes[other].successor) predecessors_[*next] = other;
      }
    }
    for (std::vector<ProcessId> due = {id}; !due.empty();) {
      id = due.back();
      due.pop_back();
      if (std::exchange(plan_.files[survey_.file_of[id]].whole, true)) continue;
      const Process& process = ledger_.processes[id];
      for (const auto& kin : {process.parent, process.successor, predecessors_[id]}) {
        if (kin) due.push_back(*kin);
      }
    }
  }

  void AddMoment(Time time, Sight sight, uint32_t file = 0, bool of_failure = false) {
    plan_.moments.push_back({survey_.TimeOf(time), sight, file, of_failure});
  }

  void AddCard(const CardScene& scene) {
    AddMoment(scene.time, Sight::kGpu);
    if (scene.reading) AddMoment(scene.reading->time, Sight::kGpu);
  }

  void AddPeaks() {
    for (const Card& card : ledger_.cards) {
      if (card.peak != nullptr) AddCard(*card.peak);
      if (card.last_reading) AddMoment(*card.last_reading, Sight::kGpu);
    }
    for (const MemoryScope& scope : ledger_.memory_scopes) {
      AddMoment(scope.peak.time, Sight::kShm);
      AddMoment(scope.last.time, Sight::kShm);
      for (const MemoryMoment& moment : scope.before_kills) AddMoment(moment.time, Sight::kShm);
    }
  }

  // Failures that follow each other closely share the scene of the first, which may itself have
  // been replaced by a later run.
  void AddFailure(const Failure& failure) {
    const uint32_t file = survey_.file_of[failure.process];
    const Scene& scene = *failure.scene;
    const bool fresh = scenes_.insert(&scene).second;
    const bool own_scene = fresh && scene.time == failure.time;
    auto& refusals = plan_.files[file].refusals;
    if (fresh && !own_scene) {
      refusals.emplace(
          survey_.TimeOf(scene.time),
          KeptRefusal{
              0, {1, 0, 0, failure.episode, format::kFailureRecovered}, AddScene(failure, file)});
    }
    const uint64_t outcome = (failure.recovered ? format::kFailureRecovered : 0) |
                             (failure.call_worked_later ? format::kFailureCallWorked : 0) |
                             (failure.driver_refused ? format::kFailureDriverRefused : 0) |
                             (failure.cache_kept ? format::kFailureCacheKept : 0) |
                             (failure.superseded ? format::kFailureSuperseded : 0) |
                             (own_scene ? 0 : format::kFailureSceneKnown);
    refusals.emplace(
        survey_.TimeOf(failure.time),
        KeptRefusal{failure.error,
                    {failure.repeats, static_cast<uint64_t>(failure.last_time - failure.time),
                     failure.earlier_runs, failure.episode, outcome, failure.same_work.rounds,
                     static_cast<uint64_t>(failure.same_work.span), failure.any_work.rounds,
                     static_cast<uint64_t>(failure.any_work.span)},
                    own_scene ? AddScene(failure, file) : std::vector<Entry>()});
    AddMoment(failure.time, Sight::kNothing);
  }

  // Returns the facts that came after it.
  std::vector<Entry> AddScene(const Failure& failure, uint32_t file) {
    const Scene& scene = *failure.scene;
    std::vector<Entry> facts;
    if (scene.usage) facts.emplace_back(Position(), *scene.usage);
    switch (failure.shortage) {
      case Shortage::kFds:
        AddMoment(scene.time, Sight::kOwn, file);
        for (const Holding& holding : scene.holdings) AddFds(holding, scene.time, file, facts);
        break;
      case Shortage::kMemory:
        AddMoment(scene.time, Sight::kOwn, file);
        AddMoment(scene.time, Sight::kHandles, file, true);
        break;
      case Shortage::kShmSpace:
        AddMoment(scene.time, Sight::kShm, file, true);
        break;
      case Shortage::kGpuMemory:
      case Shortage::kApi:
        scene.card != nullptr ? AddCard(*scene.card) : AddMoment(scene.time, Sight::kGpu);
        break;
      default:
        break;
    }
    return facts;
  }

  void AddFds(const Holding& holding, Time time, uint32_t file, std::vector<Entry>& facts) {
    std::vector<Entry>& traffic = plan_.files[file].traffic;
    const auto before = [&](Time when) { return Position{survey_.TimeOf(when), 0, file}; };
    if (holding.inherited) return;
    for (const Arrival& arrival : holding.arrivals) {
      if (!holding.untraced) {
        traffic.emplace_back(before(arrival.time), format::FoldedTraffic{arrival.releases_before});
        continue;
      }
      const auto age = static_cast<uint64_t>(time - std::min(time, arrival.time));
      const bool last = &arrival == &holding.arrivals.back();
      facts.emplace_back(Position(),
                         format::FoldedUntraced{format::Sighting::kAtFailure, 0, age,
                                                last ? holding.example : std::string_view()});
    }
    if (holding.untraced) return;
    traffic.emplace_back(
        before(time),
        format::FoldedTraffic{holding.released, survey_.files[file].stacks.IdOf(holding.stack),
                              holding.what});
  }

  const Survey& survey_;
  const Ledger& ledger_;
  Plan plan_;
  std::set<const Scene*> scenes_;
  std::vector<std::optional<ProcessId>> predecessors_;
};

}  // namespace

Plan PlanOf(const Survey& survey, size_t recent) { return Planner(survey).Make(recent); }

}  // namespace gputrace
