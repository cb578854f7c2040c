#include <unistd.h>

#include <numeric>

#include "absl/strings/str_split.h"
#include "spdlog/fmt/fmt.h"
#include "tools/cli/analysis.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"
#include "tools/ledger/spelled_stack.h"
#include "tools/render/stacks.h"
#include "tools/replay/replayer.h"
#include "tools/system/file.h"
#include "tools/system/proc.h"
#include "tools/threads/reading.h"
#include "trace_format/launch.h"

namespace gputrace {
namespace {

// Its environment is read for its rank alone.
std::optional<int> RankOfPid(pid_t pid) {
  const std::vector<std::string> entries = absl::StrSplit(ReadProcFile(pid, "environ"), '\0');
  const auto launch = format::LaunchOf([&](std::string_view name) -> std::string_view {
    for (const std::string_view entry : entries) {
      if (entry.starts_with(name) && entry.substr(name.size()).starts_with('='))
        return entry.substr(name.size() + 1);
    }
    return "";
  });
  return launch ? std::optional<int>(launch->rank) : std::nullopt;
}

// The process and its descendants, as a trace would have them.
Ledger LedgerOfTree(pid_t root) {
  std::multimap<pid_t, pid_t> children;
  ForEachEntry("/proc", [&](const std::filesystem::path& path) {
    const auto pid = static_cast<pid_t>(strtol(path.filename().c_str(), nullptr, 10));
    const auto state = pid > 0 && pid != getpid() ? StateOf(pid) : std::nullopt;
    if (state && !state->dead) children.emplace(state->parent, pid);
  });
  const format::FileHeader now = OwnHeader(format::Writer::kMonitor);
  Ledger ledger;
  ledger.processes.push_back({.pid = static_cast<uint32_t>(root)});
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    Process& process = ledger.processes[id];
    const auto pid = static_cast<pid_t>(process.pid);
    std::error_code error;
    process.host = format::HostOf(now);
    process.rank = RankOfPid(pid);
    process.directory = std::filesystem::read_symlink(fmt::format("/proc/{}/cwd", pid), error);
    process.command = {std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), error)};
    // A start is known to a tick, rounded down.
    ledger.stacks.sources.NoteStart(now.wall_time - now.start_time +
                                    StateOf(pid).value_or(ProcessState()).started +
                                    10 * kMillisecond);
    for (auto [at, end] = children.equal_range(pid); at != end; ++at)
      ledger.processes.push_back({.pid = static_cast<uint32_t>(at->second), .parent = id});
  }
  return ledger;
}

int ShowStacks(Ledger& ledger, const std::vector<ProcessId>& running, const SavedNames* saved,
               bool recorded, const ReportOptions& options) {
  std::vector<pid_t> pids;
  for (const ProcessId id : running) pids.push_back(static_cast<pid_t>(ledger.processes[id].pid));
  Channels channels(pids);
  std::map<ProcessId, Stall> live;
  for (const ProcessId id : running) {
    Process& process = ledger.processes[id];
    StackTable table;
    Stall& stall = live[id] =
        inspect::ReadThreadStacks(static_cast<pid_t>(process.pid), nullptr, channels, table);
    for (ThreadStack& thread : stall.threads) {
      if (table.stacks[thread.stack].python != 0)
        process.python_version = std::max(process.python_version, 1U);
      thread.stack = SpelledStack::Of(table, thread.stack)
                         .AddTo(ledger.stacks, process.libraries, process.directory);
    }
  }
  StackNames names(ledger.stacks, saved);
  const Blame blame(ledger, names);
  const StacksView view = StacksOf(blame, live, recorded);
  if (!recorded && view.groups.empty())
    return Fail(view.gaps.empty() ? fmt::format("there is no process {}.", pids[0]) : view.gaps[0]);
  return WriteTo(options, STDOUT_FILENO, [&](std::ostream& out) {
    if (options.format == "json") return RenderJson(view, blame, out);
    RenderText(view, blame, StyleFor(options, STDOUT_FILENO), out);
  });
}

int StacksOfTrace(const ReportOptions& options) {
  const auto trace = Open(options);
  if (!trace.ok()) return Fail(trace.status());
  Ledger ledger = Replay(*trace, {.is_running = IsRunning});
  std::set<std::pair<std::string, uint32_t>> here;
  for (const TraceFile& file : trace->files) {
    if (IsRunning(file.header) == true) here.emplace(format::HostOf(file.header), file.header.pid);
  }
  std::vector<ProcessId> running;
  for (ProcessId id = 0; id < ledger.processes.size(); ++id) {
    const Process& process = ledger.processes[id];
    if (!process.ending.over() && here.contains({process.host, process.pid})) running.push_back(id);
  }
  return ShowStacks(ledger, running, trace->saved_names.get(), true, options);
}

int StacksCommand(CommandLine& line) {
  ReportOptions options = {.await_monitor = false};
  line.Operands(
      "PID | TRACE", options.traces,
      "A running process and its descendants, traced or not; or a trace (default: the newest run)");
  line.Flag("--all", options.all, "Show every thread and every frame");
  AddFormat(line, options);
  AddOutput(line, options);
  AddColour(line, options);
  if (const auto status = line.Parse()) return *status;
  const pid_t pid = PidOperand(options);
  if (pid == 0) return StacksOfTrace(options);
  Ledger ledger = LedgerOfTree(pid);
  std::vector<ProcessId> all(ledger.processes.size());
  std::iota(all.begin(), all.end(), 0);
  return ShowStacks(ledger, all, nullptr, false, options);
}

}  // namespace

const Command kStacksCommand = {
    "stacks", "Where every thread of a job stands, and what it waits for", "[PID | TRACE...]",
    "gputrace stacks 4211\n"
    "gputrace stacks --all gputrace.out/monday",
    StacksCommand};

}  // namespace gputrace
