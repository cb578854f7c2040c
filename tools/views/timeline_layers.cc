#include "tools/views/timeline_layers.h"

#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/gpu/roles.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/ledger/less.h"
#include "tools/ledger/live_holdings.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using Values = std::vector<uint64_t>;

void AddTo(Values& sum, const Values& more) {
  sum.resize(more.size());
  std::ranges::transform(sum, more, sum.begin(), std::plus());
}

// From when its first process began, or from `first` if that is later, until its last one ended.
void SpanLives(const Ledger& ledger, Time first, Timeline& timeline) {
  Time from = INT64_MAX;
  Time to = 0;
  for (const ProcessId id : timeline.processes) {
    from = std::min(from, ledger.processes[id].start);
    to = std::max(to, ledger.processes[id].ending.time);
  }
  to = std::min(to, ledger.end);
  SetSpan(timeline, std::min(std::max({from, first, ledger.stretch.from}), to), to, first);
}

// Gives a track of the chart a value for each step of the timeline.
auto ReaderOf(const Process& process, const History::Chart& chart, const Timeline& timeline) {
  std::vector<std::optional<uint32_t>> cells(timeline.steps);
  for (size_t i = 0; i < cells.size(); ++i) {
    const Time from = timeline.StartOf(i);
    if (from + timeline.step > chart.start && from <= process.ending.time)
      cells[i] = chart.Highest(from, from + timeline.step);
  }
  return [cells, in_bytes = timeline.in_bytes](const Track& track) {
    Values values(cells.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      const Amount amount = cells[i] ? track.At(*cells[i]) : Amount();
      values[i] = in_bytes ? amount.bytes : amount.count;
    }
    return values;
  };
}

class SiteLayers {
 public:
  SiteLayers(const Blame& blame, const std::set<std::string>& blamed, Timeline& timeline)
      : blame_(blame), blamed_(blamed), timeline_(timeline) {}

  // Tensors lie inside the cache's segments, of which only the rest is a layer.
  void Add(ProcessId id) {
    cache_.assign(timeline_.steps, 0);
    AddAccount(id, timeline_.resource);
    if (timeline_.resource != resources::kGpuMemory) return;
    const Values tensors = AddAccount(id, resources::kTensor);
    std::ranges::transform(cache_, tensors, cache_.begin(), Less);
    AddTo(idle_.values, cache_);
  }

  void Finish() {
    // A line may hold several sorts of thing, and it is the largest that is meant.
    std::map<std::string, Layer*> largest;
    for (auto& [key, layer] : sites_) {
      if (!blamed_.contains(key.first)) continue;
      Layer*& known = largest[key.first];
      if (known == nullptr || known->peak() < layer.peak()) known = &layer;
    }
    for (const auto& [site, layer] : largest) layer->blamed = true;
    for (auto& [key, layer] : sites_) timeline_.layers.push_back(std::move(layer));
    for (Layer* layer : {&rest_, &idle_}) {
      if (!layer->values.empty()) timeline_.layers.push_back(std::move(*layer));
    }
  }

 private:
  // Returns its totals.
  Values AddAccount(ProcessId id, ResourceId resource) {
    const Account* account = FindAccount(blame_.process(id), resource);
    if (account == nullptr || account->history.chart().start < 0) return Values(timeline_.steps);
    const History::Chart& course = account->history.chart();
    const auto values_of = ReaderOf(blame_.process(id), course, timeline_);
    const Values totals = values_of(course.total);
    Values rest = totals;
    for (const History::Strand& strand : course.strands) {
      if (strand.id == History::kInherited) continue;
      const Values values = values_of(strand.track);
      std::ranges::transform(rest, values, rest.begin(), Less);
      if (strand.what == kCacheSegment) {
        AddTo(cache_, values);
      } else {
        AddSite(resource, {.process = id, .stack = strand.stack, .what = strand.what}, values);
      }
    }
    AddTo(rest_.values, rest);
    return totals;
  }

  // The largest of a site's stacks speaks for the rest.
  void AddSite(ResourceId resource, Holding holding, const Values& values) {
    const uint64_t peak = std::ranges::max(values);
    if (peak == 0) return;
    holding.amount = timeline_.in_bytes ? Amount{0, peak} : Amount{peak, 0};
    Holder holder = blame_.Holders(resource, {holding}, Order::kByBytes)[0];
    // One line can lead to the workspaces of several libraries.
    const bool owned = resource == resources::kGpuMemory && !holder.owner.empty();
    const std::string label = Plural(holder.what) + (owned ? " of " + OwnerName(holder.owner) : "");
    Layer& layer = sites_[{SiteKey(holder.site), label}];
    AddTo(layer.values, values);
    if (layer.holder && layer.holder->amount.count + layer.holder->amount.bytes >= peak) return;
    layer.label = label;
    layer.holder = std::move(holder);
  }

  const Blame& blame_;
  const std::set<std::string>& blamed_;
  Timeline& timeline_;
  std::map<std::pair<std::string, std::string>, Layer> sites_;
  Layer rest_ = {Layer::Kind::kRest};
  Layer idle_ = {Layer::Kind::kIdle, "PyTorch's idle cache"};
  Values cache_;  // Of the process in hand.
};

}  // namespace

void LayerBySite(const Blame& blame, const std::set<std::string>& blamed, Timeline& timeline) {
  const Ledger& ledger = blame.ledger();
  Time first = INT64_MAX;
  bool lacking = false;
  for (const ProcessId id : timeline.processes) {
    for (const auto& [resource, account] : AccountsOf(ledger.processes[id])) {
      const History::Chart& course = account.history.chart();
      const bool nested =
          resource == resources::kTensor && timeline.resource == resources::kGpuMemory;
      if ((resource != timeline.resource && !nested) || course.start < 0) continue;
      first = std::min(first, course.start);
      lacking |= course.partial && course.start > ledger.stretch.from;
    }
  }
  SpanLives(ledger, first, timeline);
  if (lacking) timeline.notes.emplace_back("Some of its earlier course was folded away.");
  SiteLayers layers(blame, blamed, timeline);
  for (const ProcessId id : timeline.processes) layers.Add(id);
  layers.Finish();
}

// A history tells stacks apart, and not tensors. So each stack has the role of most of its bytes.
void LayerByRole(const Blame& blame, const CardUser& user, Timeline& timeline) {
  const Ledger& ledger = blame.ledger();
  const Process& process = blame.process(user.process);
  const Account* account = FindAccount(process, resources::kTensor);
  if (account == nullptr || account->history.chart().start < 0) return;
  const History::Chart& chart = account->history.chart();
  SpanLives(ledger, chart.start, timeline);

  std::map<uint64_t, TensorSplit> seen;
  for (const Holding& holding : TensorsByRole(blame, user))
    seen[ledger.stacks.PathOf(holding.stack)][*holding.role] += holding.amount.bytes;
  for (const TensorSort& sort : process.training.outlived) {
    uint64_t& bytes = seen[ledger.stacks.PathOf(sort.stack)][sort.role];
    bytes = std::max(bytes, sort.count * sort.size);
  }
  Roles roles(blame, user.process, user.progress);
  const auto role_of = [&](StackId stack) {
    const auto known = seen.find(ledger.stacks.PathOf(stack));
    if (known == seen.end())
      return roles.Likely(stack, 0, {user.progress.step, user.progress.step, 1});
    const auto& bytes = known->second.roles;
    return static_cast<TensorRole>(std::ranges::max_element(bytes) - bytes.begin());
  };

  const auto values_of = ReaderOf(process, chart, timeline);
  std::map<TensorRole, Values> layers = {{TensorRole::kOther, values_of(chart.total)}};
  for (const History::Strand& strand : chart.strands) {
    const TensorRole role =
        strand.id == History::kInherited ? TensorRole::kOther : role_of(strand.stack);
    if (role == TensorRole::kOther) continue;
    const Values values = values_of(strand.track);
    AddTo(layers[role], values);
    Values& rest = layers[TensorRole::kOther];
    std::ranges::transform(rest, values, rest.begin(), Less);
  }
  if (layers.size() == 1) return;
  for (const TensorRole role : kRoleOrder) {
    if (!layers.contains(role) || std::ranges::max(layers[role]) == 0) continue;
    timeline.layers.push_back(
        {.kind = role == TensorRole::kOther ? Layer::Kind::kRest : Layer::Kind::kHeld,
         .label = Describe(role),
         .values = layers[role]});
  }
}

void LayerByProcess(const Blame& blame, const MemoryScope& scope, Timeline& timeline) {
  const Ledger& ledger = blame.ledger();
  SpanLives(ledger, 0, timeline);
  // Ranks stay apart, and the workers of each are one layer.
  std::map<std::pair<ProcessId, bool>, Layer> groups;
  for (const ProcessId id : timeline.processes) {
    const Process& process = ledger.processes[id];
    const ProcessMemory& memory = process.memory;
    const bool worker = process.parent && ledger.processes[*process.parent].rank == process.rank;
    const ProcessId leader = worker ? *process.parent : id;
    Layer& layer = groups[{leader, worker}];
    layer.label = (worker ? "children of " : "") + blame.Who(leader);
    layer.values.resize(timeline.steps);
    for (size_t i = 0; i < timeline.steps && timeline.StartOf(i) <= process.ending.time; ++i) {
      const Time from = timeline.StartOf(i);
      const Time to = from + timeline.step;
      layer.values[i] +=
          Less(memory.anonymous.High(from, to), Less(memory.inherited, memory.copied.At(to)));
    }
  }
  for (auto& [key, layer] : groups) timeline.layers.push_back(std::move(layer));
  // The job's figure can be older than a process's end, so what is left of it may not be shared.
  const uint64_t others_shared = Less(scope.shared.At(scope.peak.time), scope.peak.shared);
  Values shared = TotalsOf(timeline);
  for (size_t i = 0; i < shared.size(); ++i) {
    const Time from = timeline.StartOf(i);
    const Time to = from + timeline.step;
    shared[i] = std::min(Less(scope.job.High(from, to), shared[i]),
                         Less(scope.shared.High(from, to), others_shared));
  }
  timeline.layers.push_back({.kind = Layer::Kind::kRest, .values = shared});
  Cap(timeline, std::max(timeline.limit, scope.peak.job()));
}

void LayerByPart(const Blame& blame, Timeline& timeline) {
  const ProcessId id = *timeline.processes.begin();
  const Process& process = blame.process(id);
  SpanLives(blame.ledger(), 0, timeline);
  // Its series stop where it began to free everything.
  const Time end = std::clamp(process.teardown.value_or(timeline.to), timeline.from, timeline.to);
  SetSpan(timeline, timeline.from, end, 0);
  const MemoryHistory history(blame, id);
  for (const HostPart& part : kHostParts) {
    const auto kind = part.bytes == &HostSplit::retained      ? Layer::Kind::kIdle
                      : part.bytes == &HostSplit::unexplained ? Layer::Kind::kRest
                                                              : Layer::Kind::kHeld;
    timeline.layers.push_back({kind, part.name});
  }
  for (size_t i = 0; i < timeline.steps; ++i) {
    const HostSplit split = history.At(std::min(timeline.StartOf(i + 1), end));
    for (size_t part = 0; part < kHostParts.size(); ++part)
      timeline.layers[part].values.push_back(split.*kHostParts[part].bytes);
  }
}

}  // namespace gputrace
