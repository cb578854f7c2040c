#include "tools/views/chronicle.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/marks.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/symbolize/ownership.h"
#include "tools/views/mark_rows.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// These keep a viewer quick, and the file to some tens of MiB at worst.
constexpr size_t kTimelinesOfResource = 128;
constexpr size_t kMostProcesses = 2000;
constexpr size_t kMostNcclCalls = 100'000;

// The script or module that Python runs says more than "python".
std::string ProgramOf(const Process& process) {
  if (process.command.empty()) return "?";
  const auto script = std::find_if(process.command.begin() + 1, process.command.end(),
                                   [](const std::string& word) { return word.ends_with(".py"); });
  return std::string(BaseName(script != process.command.end() ? *script : process.command[0]));
}

class Chronicler {
 public:
  Chronicler(const Blame& blame, const Report& report)
      : blame_(blame), ledger_(blame.ledger()), report_(report) {}

  Chronicle Write() && {
    Timelines timelines = TimelinesOf(blame_, report_, kTimelinesOfResource);
    for (const auto& [resource, count] : timelines.omitted) {
      chronicle_.left_out.push_back(
          fmt::format("The counters of {} are left out for the {} that held least.", resource->name,
                      Count(count, "process")));
    }
    for (const Finding& finding : report_.findings) AddFinding(finding);
    for (const ProcessId id : ChooseProcesses(timelines.shown)) AddProcess(id);
    for (Timeline& timeline : timelines.shown) {
      const ProcessId first = *timeline.processes.begin();
      (timeline.scope == blame_.Who(first) ? chronicle_.processes[first].timelines
                                           : chronicle_.shared)
          .push_back(std::move(timeline));
    }
    AddFailures();
    if (ledger_.nccl != nullptr) AddCommunicators();
    Tidy(chronicle_.findings);
    for (auto& [id, process] : chronicle_.processes) {
      for (Row& row : process.rows) Tidy(row);
      std::erase_if(process.rows, [](const Row& row) { return row.events.empty(); });
    }
    return std::move(chronicle_);
  }

 private:
  // Puts it in order, and within the stretch.
  void Tidy(Row& row) const {
    const Time from = ledger_.stretch.from;
    std::erase_if(row.events, [&](const Event& at) { return at.to.value_or(at.from) < from; });
    for (Event& event : row.events) event.from = std::max(event.from, from);
    std::ranges::stable_sort(row.events, {}, &Event::from);
  }

  // Those that findings or counters tell of, then ranks and those with marks, then the longest.
  std::vector<ProcessId> ChooseProcesses(const std::vector<Timeline>& timelines) {
    std::set<ProcessId> told;
    for (const Finding& finding : report_.findings) {
      if (finding.failure) told.insert(finding.failure->process);
      if (!finding.processes.empty()) told.insert(*finding.processes.begin());
    }
    for (const Timeline& timeline : timelines) told.insert(*timeline.processes.begin());
    std::vector<ProcessId> ids;
    for (ProcessId id = 0; id < ledger_.processes.size(); ++id) {
      if (told.contains(id) || EndOf(id) >= ledger_.stretch.from) ids.push_back(id);
    }
    std::ranges::stable_sort(ids, std::greater(), [&](ProcessId id) {
      const Process& process = blame_.process(id);
      return std::tuple(told.contains(id), process.rank || !process.marks.empty(),
                        EndOf(id) - process.start);
    });
    const size_t most = std::max(kMostProcesses, told.size());
    if (ids.size() > most) {
      chronicle_.left_out.push_back(fmt::format("The {} that lived least are left out.",
                                                Count(ids.size() - most, "process")));
      ids.resize(most);
    }
    return ids;
  }

  // Marks can be later than a killed process's last other sign of life.
  Time EndOf(ProcessId id) const {
    const Process& process = blame_.process(id);
    Time end = std::max(process.start, process.ending.time);
    for (const MarkSeries& series : process.marks) end = std::max(end, series.kept.back().time);
    return process.ending.how == Ending::How::kRunning ? ledger_.end : end;
  }

  void AddFinding(const Finding& finding) {
    Event event = {finding.summary, finding.time};
    event.details = {{"severity", NameOf(finding.severity)},
                     {"kind", std::string(finding.cause->kind->name)},
                     {"cause", std::string(finding.cause->name)}};
    if (const Site* site = BlamedSite(finding)) event.details.emplace_back("site", Where(*site));
    std::vector<std::string> evidence;
    for (const Evidence& line : finding.evidence)
      evidence.push_back(line.site ? fmt::format("{} {}.", line.text, Where(*line.site))
                                   : line.text);
    event.details.emplace_back("evidence", absl::StrJoin(evidence, " "));
    event.details.emplace_back("fix", absl::StrJoin(finding.advice, " "));
    chronicle_.findings.events.push_back(std::move(event));
  }

  void AddProcess(ProcessId id) {
    const Process& process = blame_.process(id);
    Event life = {ProgramOf(process), process.start, EndOf(id)};
    life.details = {{"command", absl::StrJoin(process.command, " ")},
                    {"host", process.host},
                    {"ending", Describe(process.ending)}};
    if (process.parent) life.details.emplace_back("parent", blame_.Who(*process.parent));
    ProcessChronicle& out = chronicle_.processes[id];
    out.name = fmt::format("{} ({})", life.name, blame_.Who(id));
    out.rows = {{"process", {std::move(life)}}, {"failures"}};
    if (process.ending.failed()) FailuresOf(id)->push_back({Describe(process.ending), EndOf(id)});
    std::ranges::move(MarkRows(process, EndOf(id)), std::back_inserter(out.rows));
  }

  // Null if the process is left out.
  std::vector<Event>* FailuresOf(ProcessId id) {
    const auto found = chronicle_.processes.find(id);
    return found != chronicle_.processes.end() ? &found->second.rows[1].events : nullptr;
  }

  // A finding has the name of any API's error. The ledger also has what followed, or was survived.
  void AddFailures() {
    std::map<std::pair<ProcessId, Time>, Event> events;
    for (const Failure& failure : ledger_.failures) {
      if (failure.superseded || FailuresOf(failure.process) == nullptr) continue;
      const bool of_gpu =
          failure.shortage == Shortage::kGpuMemory || failure.shortage == Shortage::kApi;
      Event& event = events[{failure.process, failure.time}];
      event.name = fmt::format("{}: {}", CallName(failure.call),
                               failure.shortage == Shortage::kGpuMemory ? "out of memory"
                               : of_gpu ? fmt::format("error {}", failure.error)
                                        : ErrorName(failure.error));
      event.details = {{"site", Where(blame_.SiteOf({failure.process, failure.stack}))},
                       {"recovered", blame_.Survived(failure) ? "yes" : "no"}};
      if (failure.size != 0) event.details.emplace_back("asked for", Bytes(failure.size));
      if (!failure.name.empty()) event.details.emplace_back("name", failure.name);
      if (failure.repeats > 1) event.details.emplace_back("times", Count(failure.repeats));
      if (failure.earlier_runs != 0)
        event.details.emplace_back("recovered from before", Count(failure.earlier_runs, "time"));
      if (const auto phase = PhaseAt(ledger_, failure.process, failure.thread, failure.time))
        event.details.emplace_back("phase", phase->text);
    }
    for (const Finding& finding : report_.findings) {
      const auto& failed = finding.failure;
      if (!failed) continue;
      Event& event = events[{failed->process, failed->time}];
      if (event.name.empty()) event.details = {{"site", Where(failed->site)}};
      event.name = CallName(failed->call) + (failed->error.empty() ? "" : ": " + failed->error);
    }
    for (auto& [key, event] : events) {
      event.from = key.second;
      FailuresOf(key.first)->push_back(std::move(event));
    }
  }

  // Those at which ranks parted come first.
  void AddCommunicators() {
    std::vector<size_t> order;
    for (const Finding& finding : report_.findings) {
      if (finding.parting != nullptr && finding.parting->communicator != 0)
        order.push_back(finding.parting->communicator - 1);
    }
    for (size_t i = 0; i < ledger_.nccl->communicators.size(); ++i) order.push_back(i);
    std::set<size_t> done;
    uint64_t omitted = 0;
    for (const size_t index : order) {
      if (!done.insert(index).second) continue;
      const CommunicatorNames names(ledger_, index);
      if (nccl_calls_ >= kMostNcclCalls) {
        ++omitted;
        continue;
      }
      for (const NcclSeat& seat : names.communicator().seats) AddSeat(names, seat);
    }
    if (omitted != 0) {
      chronicle_.left_out.push_back(
          fmt::format("The calls of {} are left out.", Count(omitted, "communicator")));
    }
    for (const auto& [id, log] : ledger_.nccl->logs) AddUnreturned(id, log);
  }

  void AddSeat(const CommunicatorNames& names, const NcclSeat& seat) {
    const auto process = chronicle_.processes.find(seat.process);
    if (process == chronicle_.processes.end()) return;
    Row row = {fmt::format("NCCL communicator {}", names.id())};
    for (const auto& [channel, sequence] : seat.member->channels) {
      for (const NcclSequence::Point& point : sequence.points()) {
        if (point.borrowed) continue;
        row.events.push_back({names.Describe(point.call),
                              static_cast<Time>(point.time),
                              std::nullopt,
                              {{std::string(NounOf(channel)), std::to_string(point.position)},
                               {"site", Where(blame_.SiteOf({seat.process, point.call.stack}))}}});
      }
    }
    nccl_calls_ += row.events.size();
    process->second.rows.push_back(std::move(row));
  }

  void AddUnreturned(ProcessId id, const NcclLog& log) {
    const auto process = chronicle_.processes.find(id);
    if (process == chronicle_.processes.end()) return;
    for (const auto& entry : log.entries) {
      const auto entered = static_cast<Time>(entry.entered);
      process->second.rows.push_back(
          {"NCCL calls that did not return",
           {{log.functions.at(entry.call),
             entered,
             std::max(entered, EndOf(id)),
             {{"site", Where(blame_.SiteOf({id, static_cast<StackId>(entry.stack)}))}}}}});
    }
  }

  const Blame& blame_;
  const Ledger& ledger_;
  const Report& report_;
  Chronicle chronicle_ = {.findings = {"findings"}};
  size_t nccl_calls_ = 0;
};

}  // namespace

Chronicle ChronicleOf(const Blame& blame, const Report& report) {
  return Chronicler(blame, report).Write();
}

}  // namespace gputrace
