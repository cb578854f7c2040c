#include "tools/monitor/looker.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/diagnose/urgency.h"
#include "tools/inspect/models.h"
#include "tools/ledger/less.h"
#include "tools/monitor/line_claims.h"
#include "tools/replay/replayer.h"
#include "tools/symbolize/ownership.h"
#include "tools/symbolize/stack_names.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

using format::Occasion;

constexpr size_t kLargestKept = 20;
// A keeper's oldest and newest sixteenth may be strays.
constexpr size_t kStrayShare = 16;
// Of a thread's wait, the walk takes two thirds of what is left, and no question begins after this.
constexpr uint64_t kTimeToAnswer = 400 * kMillisecond;
// Smaller keepers are the interpreter's own, and smaller shares of a line are strays.
constexpr uint64_t kLeastKeptBytes = 4 << 20;
constexpr uint64_t kLeastKeptThings = 4;
constexpr uint64_t kLeastShareOfLine = 32;
constexpr size_t kMostCellLines = 2000;
constexpr Time kLongestTick = 10 * kMillisecond;
// So many running children could be a leak.
constexpr ptrdiff_t kManyChildren = 12;

bool IsFileOf(const format::FileHeader& a, const format::FileHeader& b) {
  return IdentityOf(a) == IdentityOf(b);
}

ReplayOptions OwnPartOf(const Trace& trace, const LookOrder& order) {
  const auto is_child = [&order](const format::FileHeader& header) {
    return header.parent_pid == order.process.pid && IsRunning(header) == true;
  };
  const bool with_children =
      std::ranges::count_if(trace.files, is_child, &TraceFile::header) >= kManyChildren;
  return {.only = [=, &order](const format::FileHeader& header) {
    return IsFileOf(header, order.process) || IsFileOf(header, order.monitor) ||
           (with_children && is_child(header));
  }};
}

class Looker {
 public:
  Looker(const LookOrder& order, const Trace& trace)
      : order_(order), replayer_(trace, OwnPartOf(trace, order)) {}

  LookResult Run() && {
    replayer_.Advance();
    const auto id = replayer_.ProcessOf(order_.process);
    result_.news.hopeless = id && !replayer_.ledger().processes[*id].python_supported;
    if (!id || result_.news.hopeless) return std::move(result_);
    id_ = *id;
    look_.time = replayer_.TimeOf(order_.process, MonotonicNow());
    look_.occasion = order_.occasion;
    StackNames names(replayer_.ledger().stacks);
    names.DoWithoutSymbols();
    const Blame blame(replayer_.ledger(), names);
    const std::vector<Item> items = Items();
    result_.news.importing = IsImporting(blame, items);
    if (HasTensors(items)) SurveyModels();
    std::vector<LineClaims> lines = ClaimsByLine(blame, items);
    if (LacksKeeper(blame, lines)) Walk(std::move(lines));
    if (survey_) {
      survey_->Write(order_.process.pid, replayer_.TimeOf(order_.process, MonotonicNow()),
                     [&](const format::Survey& record) { Add(record); });
    }
    return std::move(result_);
  }

 private:
  const Process& process() const { return replayer_.ledger().processes[id_]; }

  std::vector<Item> Items() const {
    std::vector<Item> items = replayer_.ItemsOf(id_);
    std::ranges::move(ChildrenOf(replayer_.ledger(), id_), std::back_inserter(items));
    return items;
  }

  static bool IsImporting(const Blame& blame, const std::vector<Item>& items) {
    const auto newest = std::ranges::max_element(
        items, {}, [](const Item& item) { return item.stands_for != 0 ? item.since : -1; });
    return newest != items.end() && blame.OriginOf(newest->stack).importing;
  }

  // A survey takes far less than reading the trace did, so each check of a job on a GPU has one.
  static bool HasTensors(const std::vector<Item>& items) {
    return std::ranges::any_of(
        items, [](const Item& item) { return item.resource == resources::kTensor->name; });
  }

  void SurveyModels() {
    auto target = inspect::OpenProcess(static_cast<pid_t>(order_.process.pid));
    if (!target.ok()) return;
    auto survey = inspect::SurveyModels(*std::move(target), order_.occasion == Occasion::kRefusal);
    if (!survey.ok() || (survey->storages.empty() && survey->outline.parameters == 0)) return;
    // In a process that runs on, a tensor that is newer than this may be stamped a tick earlier.
    survey->outline.time = look_.time - (order_.occasion == Occasion::kGrowth ? kLongestTick : 0);
    survey_ = *std::move(survey);
  }

  // While a process runs on, a holder is looked at again when it has doubled. One that waits gets
  // its last figures, unless they are known but for a sixteenth.
  bool IsUnknown(const Blame& blame, const Holder& holder,
                 const std::vector<LineClaims>& lines) const {
    const auto key = LineKeyOf(blame, holder.resource, holder.stack);
    if (holder.process != id_ || !key) return false;
    const auto now = std::ranges::find(lines, *key, &LineClaims::key);
    const uint64_t held = WeightOf(holder.resource, holder.amount);
    if (now == lines.end() || now->weight < held / 4) return false;
    uint64_t known = holder.kept_by ? holder.kept_by->share : 0;
    for (const Look& look : process().looks.all) {
      const auto then = std::ranges::find(look.lines, *key, &LineHeld::key);
      if (!holder.kept_by && then != look.lines.end()) known = then->weight;
    }
    if (order_.occasion == Occasion::kGrowth) return held >= 2 * known;
    return held > known + known / 16 || !holder.kept_by || !holder.kept_by->keeper.users;
  }

  // Moves the lines that lack one to the front.
  bool LacksKeeper(const Blame& blame, std::vector<LineClaims>& lines) {
    std::set<LineKey> lacking;
    for (const Finding& finding : Diagnose(blame)) {
      result_.news.threatened |= TimeUntilUrgent(finding, look_.time).has_value();
      if (!IsAboutKeeping(finding)) continue;
      const Holder& top = finding.holders[0];
      result_.news.suspect |= top.process == id_;
      if (IsUnknown(blame, top, lines)) lacking.insert(*LineKeyOf(blame, top.resource, top.stack));
    }
    std::ranges::stable_partition(
        lines, [&](const LineClaims& line) { return lacking.contains(line.key); });
    return !lacking.empty();
  }

  void Walk(std::vector<LineClaims> lines) {
    std::vector<inspect::Claim> known;
    for (const LineClaims& line : lines)
      known.insert(known.end(), line.claims.begin(), line.claims.end());
    inspect::LookLimits limits;
    limits.memory = std::min(limits.memory, order_.memory);
    if (order_.occasion != Occasion::kGrowth)
      limits.time = std::chrono::milliseconds(TimeLeft() * 2 / 3 / kMillisecond);
    const auto inside = inspect::LookInside(static_cast<pid_t>(order_.process.pid), limits, known);
    if (absl::IsNotFound(inside.status())) return;
    if (!inside.ok()) {
      result_.news.hopeless = true;
      look_.gaps = {"No keeper is named: " + std::string(inside.status().message()) + "."};
      return Write();
    }
    const uint64_t starts = replayer_.starts();
    replayer_.Advance();
    if (replayer_.starts() != starts) return;
    std::map<std::tuple<ResourceId, uint64_t>, Time> live;
    for (const Item& item : Items()) live[{ResourceId(item.resource), item.key}] = item.since;
    look_.gaps = inside->gaps();
    // The blamed lines come first.
    for (LineClaims& line : lines) {
      line.KeepOnly(live);
      if (!line.claims.empty() && (look_.lines.empty() || TimeLeft() > kTimeToAnswer))
        Share(*inside, line);
    }
    if (TimeLeft() > kTimeToAnswer) AddLargest(*inside);
    WriteCells(*inside);
    replayer_.Advance();
    if (replayer_.starts() != starts) return;
    // What an interpreter has begun to free would seem to be garbage, or native.
    if (process().teardown && !order_.still_waits())
      look_ = {look_.time,
               look_.occasion,
               {"The last look for keepers came too late: Python had begun to free them."}};
    Write();
  }

  uint64_t TimeLeft() const {
    return order_.occasion == Occasion::kGrowth ? UINT64_MAX
                                                : Less(order_.deadline, MonotonicNow());
  }

  // By its exit a program has let go of much on purpose: main() has returned, and atexit's
  // functions have run.
  bool IsTelling(const inspect::Keeper& keeper) const {
    return keeper.how != inspect::How::kGarbage || order_.occasion != Occasion::kExit;
  }

  void AddLargest(const inspect::Look& inside) {
    for (const auto& [keeper, contents] : inside.Largest(kLargestKept)) {
      bool known = false;
      for (inspect::Holdings& named : look_.keepers) {
        if (named.keeper.identity != keeper.identity) continue;
        named.contents = contents;
        known = true;
      }
      const bool large = contents.bytes() + contents.mapped >= kLeastKeptBytes ||
                         contents.fds + contents.threads + contents.processes >= kLeastKeptThings;
      if (!known && large && IsTelling(keeper)) look_.keepers.push_back({keeper, contents});
    }
  }

  size_t IndexOf(const inspect::Keeper& keeper) {
    const auto same = std::ranges::find_if(look_.keepers, [&](const inspect::Holdings& known) {
      return known.keeper.identity == keeper.identity && known.keeper.how == keeper.how;
    });
    if (same != look_.keepers.end()) return same - look_.keepers.begin();
    look_.keepers.push_back({keeper});
    return look_.keepers.size() - 1;
  }

  void Share(const inspect::Look& inside, const LineClaims& line) {
    look_.lines.push_back({line.key, line.weight});
    for (const inspect::Kept& kept : inside.KeepersOf({line.claims, line.package})) {
      std::vector<Time> times;
      for (const uint32_t claim : kept.claims) times.push_back(line.acquired[claim]);
      if (times.empty() || kept.weight < line.weight / kLeastShareOfLine || !IsTelling(kept.keeper))
        continue;
      std::ranges::sort(times);
      const size_t strays = times.size() / kStrayShare;
      const size_t keeper = IndexOf(kept.keeper);
      look_.lines.back().shares.push_back(
          {keeper, kept.weight, times[strays], times[times.size() - 1 - strays]});
    }
  }

  void WriteCells(const inspect::Look& inside) {
    const StackTable& table = replayer_.ledger().stacks;
    std::map<std::string, std::set<uint32_t>> named;
    for (uint32_t id = 1; id < table.python_frames.size(); ++id) {
      const std::string& file = table.functions[table.python_frames[id].code].file;
      if (IsUsersPython(file)) named[file].insert(table.python_frames[id].at);
    }
    for (const auto& [keeper, contents] : look_.keepers) {
      if (keeper.site) named[keeper.site->file].insert(keeper.site->line);
    }
    size_t written = 0;
    for (const auto& [file, numbers] : named) {
      const auto cell = inside.CellOf(file);
      if (!cell) continue;
      const auto known = table.sources.cells.find(file);
      const std::vector<std::string> lines = MaskedLines(absl::StrJoin(cell->lines, "\n"), file);
      for (const uint32_t number : numbers) {
        const bool news =
            known == table.sources.cells.end() || !known->second.lines.contains(number);
        if (news && number - 1 < lines.size() && ++written <= kMostCellLines)
          Add(format::CellLine{file, cell->number, number, lines[number - 1]});
      }
    }
  }

  void Write() {
    const auto add = [&](const auto& record) { Add(record); };
    look_.Write(order_.process.pid, replayer_.TimeOf(order_.process, MonotonicNow()), add, add,
                add);
  }

  void Add(const auto& record) { result_.records.Add(record); }

  const LookOrder& order_;
  Replayer replayer_;
  ProcessId id_ = 0;
  Look look_;
  std::optional<Survey> survey_;
  LookResult result_;
};

}  // namespace

LookResult CarryOut(const LookOrder& order) {
  const auto trace = OpenTrace({order.run}, order.monitor.host.data());
  return trace.ok() ? Looker(order, *trace).Run() : LookResult();
}

}  // namespace gputrace
