// The phase of a failure: the scopes that were open, and the marks that came last.
#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/marks.h"
#include "tools/diagnose/steps.h"

namespace gputrace {
namespace {

constexpr size_t kMostNamed = 3;
// A series that has missed this many turns by the latest mark is over, like the steps of a warm-up.
constexpr Time kTurnsMissed = 3;
constexpr Time kLast = Occurrence::kOpen - 1;

using Occurrences = std::vector<const Occurrence*>;

// The last that is known of a series at some time.
struct Latest {
  bool exact() const { return next == nullptr || next->ordinal == at->ordinal + 1; }

  const MarkSeries* series;
  const Occurrence* at;
  const Occurrence* next;
};

std::vector<Latest> LatestOf(const Process& process, Time time, bool of_scopes) {
  std::vector<Latest> all;
  for (const MarkSeries& series : process.marks) {
    const auto next = std::ranges::upper_bound(series.kept, time, {}, &Occurrence::time);
    if (series.of_scopes != of_scopes || next == series.kept.begin()) continue;
    all.push_back({&series, &*std::prev(next), next != series.kept.end() ? &*next : nullptr});
  }
  std::ranges::stable_sort(all, {}, [](const Latest& latest) { return latest.at->time; });
  return all;
}

bool IsCurrent(const Latest& latest, Time last_mark) {
  const Occurrence& at = *latest.at;
  if (latest.next != nullptr && latest.series->count() > 2) return true;
  if (at.ordinal == 1) return std::ranges::any_of(at.name, absl::ascii_isdigit);
  const Time turn = (at.time - latest.series->kept[0].time) / static_cast<Time>(at.ordinal - 1);
  return (last_mark - at.time) / kTurnsMissed <= turn;
}

std::vector<Latest> LastMarks(const Process& process, Time time) {
  std::vector<Latest> marks = LatestOf(process, time, false);
  if (marks.empty()) return marks;
  const Occurrence* last = marks.back().at;
  std::erase_if(marks, [&](const Latest& latest) {
    return latest.at != last && !IsCurrent(latest, last->time);
  });
  if (marks.size() > kMostNamed) marks.erase(marks.begin(), marks.end() - kMostNamed);
  return marks;
}

Occurrences ScopesWhere(const Process& process, const auto& holds) {
  Occurrences found;
  for (const MarkSeries& series : process.marks) {
    for (const Occurrence& at : series.kept) {
      if (series.of_scopes && holds(at)) found.push_back(&at);
    }
  }
  std::ranges::stable_sort(found, {}, &Occurrence::time);
  return found;
}

void Add(std::vector<std::string>& names, const Occurrence& at) {
  std::string name = at.name.empty() ? "(no name)" : at.name;
  if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
}

// The scopes that had just ended, unless the process has said anything since.
void AddJustEnded(const Process& process, Time time, Phase& phase) {
  Time last_word = -1;
  for (const bool of_scopes : {false, true}) {
    for (const Latest& latest : LatestOf(process, time, of_scopes)) {
      if (!latest.exact()) return;
      last_word = std::max(last_word, latest.at->time);
    }
  }
  const Occurrences ended = ScopesWhere(
      process, [&](const Occurrence& at) { return at.end >= last_word && at.end <= time; });
  if (ended.empty()) return;
  const Occurrence& last = **std::ranges::max_element(ended, {}, &Occurrence::end);
  if (!last.raised) return Add(phase.after, last);
  for (const Occurrence* at : ended) {
    if (at->raised && at->thread == last.thread) Add(phase.raised, *at);
  }
}

// Of many, the outermost and the innermost.
std::string Nested(std::vector<std::string> names) {
  if (names.size() > kMostNamed + 1) {
    names.erase(names.begin() + 2, names.end() - (kMostNamed - 1));
    names[1] = "...";
  }
  return absl::StrJoin(names, " > ");
}

std::string Listed(std::span<const std::string> names) {
  if (names.size() == 1) return names[0];
  const size_t first = std::min(names.size() - 1, kMostNamed);
  const size_t rest = names.size() - first;
  return fmt::format("{} and {}", absl::StrJoin(names.first(first), ", "),
                     rest == 1 ? names.back() : fmt::format("{} more", rest));
}

std::string TextOf(const Phase& phase) {
  std::vector<std::string> parts;
  if (!phase.in.empty()) parts.push_back("in " + Nested(phase.in));
  if (!phase.during.empty()) parts.push_back("during " + Listed(phase.during));
  if (!phase.after.empty()) parts.push_back("after " + Listed(phase.after));
  if (!phase.before.empty()) parts.push_back("before " + Listed(phase.before));
  if (!phase.raised.empty()) parts.push_back("once an exception had left " + Nested(phase.raised));
  return absl::StrJoin(parts, ", ");
}

void TellPhase(Finding& finding, std::optional<Phase> phase, std::string_view subject) {
  if (!phase) return;
  finding.evidence.push_back({fmt::format("{} {}.", subject, phase->text)});
  finding.phase = std::move(phase);
}

// By the program's marks, or else by its rhythm. A full GPU has told of its steps already.
void TellWhen(const Ledger& ledger, ProcessId id, uint64_t thread, Time time, Finding& finding,
              std::string_view subject) {
  if (auto phase = PhaseAt(ledger, id, thread, time))
    return TellPhase(finding, std::move(phase), subject);
  const bool told = finding.step || finding.severity == Severity::kNote;
  const auto steps = told ? std::nullopt : UnmarkedSteps(ledger.processes[id]);
  if (!steps) return;
  const auto next = std::ranges::upper_bound(steps->kept, time, {}, &Occurrence::time);
  if (next == steps->kept.begin() || next[-1].ordinal < 2) return;
  finding.evidence.push_back(
      {fmt::format("{} after about {}.", subject, Count(next[-1].ordinal, steps->unit))});
}

}  // namespace

std::optional<Phase> PhaseAt(const Ledger& ledger, ProcessId id, uint64_t thread, Time time) {
  Phase phase;
  for (std::optional<ProcessId> next = id; next; next = ledger.processes[*next].parent) {
    const Process& process = ledger.processes[*next];
    const bool own = *next == id;
    if (!own && process.ending.over() && process.ending.time < time) continue;
    // Marks can be later than a killed process's last other sign of life.
    const Time when = own && thread == 0 && time >= process.ending.time ? kLast : time;
    const auto is_open = [&](const Occurrence& at) { return at.time <= when && when < at.end; };
    for (const Occurrence* at : ScopesWhere(process, is_open))
      Add(own && at->thread == thread && !at->suspends ? phase.in : phase.during, *at);
    if (!phase.after.empty()) continue;
    for (const Latest& latest : LastMarks(process, when)) {
      Add(phase.after, *latest.at);
      if (!latest.exact()) Add(phase.before, *latest.next);
    }
    if (own && phase.in.empty()) AddJustEnded(process, when, phase);
  }
  std::erase_if(phase.during,
                [&](const std::string& name) { return std::ranges::count(phase.in, name) > 0; });
  phase.text = TextOf(phase);
  return phase.text.empty() ? std::nullopt : std::optional(std::move(phase));
}

void AddPhase(const Blame& blame, Finding& finding) {
  const Ledger& ledger = blame.ledger();
  if (const auto& call = finding.failure) {
    const uint64_t thread = finding.refusal != nullptr ? finding.refusal->thread : 0;
    return TellWhen(ledger, call->process, thread, call->time, finding, "It happened");
  }
  if (finding.Is(kinds::kHang)) {
    const Waiter& end = finding.waits[0];
    const Time last = blame.process(end.process).ending.time;
    return TellWhen(ledger, end.process, end.thread, std::min(finding.time + kSecond, last),
                    finding, "It stopped");
  }
  const bool of_ranks = finding.Is(kinds::kMismatch);
  if (finding.processes.empty() ||
      (!of_ranks && !finding.Is(kinds::kHostOom) && !finding.Is(causes::kOrphaned)))
    return;
  const auto ended = std::ranges::find_if(finding.processes, [&](ProcessId id) {
    return blame.process(id).ending.time == finding.time;
  });
  if (!of_ranks && ended == finding.processes.end()) return;
  const ProcessId id = ended != finding.processes.end() ? *ended : *finding.processes.begin();
  const Process& process = blame.process(id);
  const std::string who =
      process.rank ? fmt::format("Rank {}", *process.rank) : fmt::format("Pid {}", process.pid);
  if (ended != finding.processes.end()) {
    TellWhen(ledger, id, 0, finding.time, finding, who + " ended");
  } else if (finding.Is(causes::kMissingRank)) {
    TellPhase(finding, PhaseAt(ledger, id, 0, process.ending.time), who + " was last seen");
  } else {
    TellPhase(finding, PhaseAt(ledger, id, 0, finding.time),
              "For " + absl::AsciiStrToLower(who) + " that was");
  }
}

}  // namespace gputrace
