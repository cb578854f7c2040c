#include "tools/replay/family.h"

#include <sys/wait.h>

#include <filesystem>
#include <set>
#include <vector>

#include "tools/ledger/launch.h"
#include "trace_format/names.h"

namespace gputrace {
namespace {

using How = Ending::How;

std::vector<std::string> SplitList(std::string_view list) {
  std::vector<std::string> items;
  while (!list.empty()) {
    items.emplace_back(list.substr(0, list.find('\0')));
    list.remove_prefix(std::min(list.size(), items.back().size() + 1));
  }
  return items;
}

// Whether a process of `outer` that has one of `inner` beneath it is only there to launch that.
bool Launches(const format::Launch& outer, const format::Launch& inner) {
  using format::Launcher;
  return outer.launcher != inner.launcher &&
         (inner.launcher == Launcher::kTorchrun || inner.launcher == Launcher::kOpenMpi);
}

}  // namespace

void NoteLosses(const format::FileHeader& header, Process& process) {
  process.lost_records = header.lost_records;
  process.stop = header.stop;
  if (header.stop != format::Stop::kNone)
    process.stop_error = std::max<int>(header.stop_error % 4096, 1);
  if (header.stop == format::Stop::kTruncated)
    process.damaged_bytes = std::max<uint64_t>(process.damaged_bytes, 1);
}

std::optional<ProcessId> Family::Latest(uint64_t pid) const {
  const auto found = latest_.find(pid);
  return found != latest_.end() ? std::optional(found->second) : std::nullopt;
}

Family::Birth Family::Begin(const format::FileHeader& header) {
  Birth birth = {static_cast<ProcessId>(ledger_.processes.size())};
  Process& process = ledger_.processes.emplace_back();
  ledger_.stacks.sources.NoteStart(header.wall_time);
  process.pid = header.pid;
  process.forked = header.fork_pid != 0;
  process.host = format::HostOf(header);
  process.start = process.ending.time = now_;
  NoteLosses(header, process);
  process.parent = Latest(header.fork_pid != 0 ? header.fork_pid : header.parent_pid);

  if (const auto previous = Latest(header.pid);
      previous && ledger_.processes[*previous].ending.traced_on()) {
    Process& old = ledger_.processes[*previous];
    // An exec by a raw system call writes no record, but leaves the process its parent.
    const bool resumed = old.stop == format::Stop::kTruncated;
    const bool by_exec = header.fork_pid == 0 &&
                         (resumed || execs_.contains(header.pid) || old.parent == process.parent);
    old.ending =
        by_exec ? Ending{How::kReplaced, 0, now_} : Ending{How::kVanished, 0, old.ending.time};
    (by_exec ? birth.replaced : birth.outlived) = previous;
    if (by_exec) {
      old.ending.exit_lost = resumed;
      old.successor = birth.process;
      process.parent = old.parent;
      process.started_by = old.started_by;
    }
  }
  if (header.fork_pid != 0 && process.parent) {
    process.libraries = ledger_.processes[*process.parent].libraries;
    for (const auto& [name, changes] : ledger_.processes[*process.parent].changed_variables)
      process.changed_variables[name] = {changes.back()};
  }
  if (const auto spawn = spawns_.extract(header.pid)) {
    process.parent = spawn.mapped().process;
    process.started_by = spawn.mapped().stack;
  }
  execs_.erase(header.pid);
  latest_[header.pid] = birth.process;
  return birth;
}

void Family::Describe(ProcessId id, const format::Process& record) {
  Process& process = ledger_.processes[id];
  process.command = SplitList(record.arguments);
  process.directory = record.directory;
  if (process.began_mid_life) ledger_.stacks.sources.NoteStart(record.began);
  for (const std::string& entry : SplitList(record.environment)) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos)
      process.environment[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  if (const auto launch = LaunchOf(process)) {
    process.rank = static_cast<int>(launch->rank);
    ranked_.push_back(id);
  }
}

// The child may have begun, and even ended, before its parent got to write this.
void Family::Spawned(Act act, const format::Spawn& record) {
  const auto child = Latest(record.pid);
  Process* process = child ? &ledger_.processes[*child] : nullptr;
  if (process != nullptr && process->parent == act.process && process->started_by == 0) {
    process->started_by = act.stack;
  } else {
    spawns_[record.pid] = act;
  }
}

void Family::Exec(ProcessId id, const format::Exec& record) {
  const uint64_t pid = record.pid != 0 ? record.pid : ledger_.processes[id].pid;
  // posix_spawn writes this after its Spawn, which has already met a child that began first.
  const bool begun = record.call == 0 && record.pid != 0 && !spawns_.contains(pid);
  if (record.error != 0 || begun) {
    execs_.erase(pid);
  } else {
    execs_[pid] = record.path.text;
  }
}

void Family::NoteUntraced(uint64_t pid) {
  const auto exec = execs_.extract(pid);
  // ctypes runs this static program to find libraries, in nearly every job. It holds nothing.
  // Nor does our own command, which is never traced.
  if (!exec || exec.mapped().ends_with("/ldconfig")) return;
  if (std::filesystem::path(exec.mapped()).filename() != "gputrace") ++untraced_[exec.mapped()];
}

std::optional<ProcessId> Family::Ended(const format::Ended& record) {
  NoteUntraced(record.pid);
  const bool never_began = spawns_.erase(record.pid) != 0;
  const auto id = Latest(record.pid);
  if (!id || never_began) return std::nullopt;
  Ending& ending = ledger_.processes[*id].ending;
  const auto status = static_cast<int>(record.status);
  if (ending.how == How::kDisarmed) return std::nullopt;
  if (!ending.over()) ending = {How::kVanished, 0, now_};
  // A process can still crash after it has called exit.
  if (record.known != 0 && WIFSIGNALED(status)) {
    ending = {How::kSignalled, WTERMSIG(status), ending.time};
  } else if (record.known != 0 && ending.how == How::kVanished) {
    ending = {How::kExited, WEXITSTATUS(status), ending.time};
  }
  return id;
}

// Under `srun torchrun` the agent, its shell and its helpers carry a task's number, and are no
// ranks.
void Family::UnrankLaunchers() {
  using Task = std::tuple<format::Launcher, uint64_t, uint32_t>;
  std::map<ProcessId, format::Launch> launches;
  for (const ProcessId id : ranked_) {
    if (const auto launch = LaunchOf(ledger_.processes[id])) launches[id] = *launch;
  }
  std::set<Task> launchers;
  for (const auto& [id, inner] : launches) {
    // A child has its parent's variables until it execs, and then keeps that parent.
    const auto outer = launches.find(ledger_.processes[id].parent.value_or(id));
    if (outer == launches.end() || !Launches(outer->second, inner)) continue;
    launchers.emplace(outer->second.launcher, outer->second.id, outer->second.rank);
  }
  for (const auto& [id, launch] : launches) {
    if (launchers.contains({launch.launcher, launch.id, launch.rank}))
      ledger_.processes[id].rank.reset();
  }
}

void Family::Finish() {
  UnrankLaunchers();
  while (!execs_.empty()) {
    const uint64_t pid = execs_.begin()->first;
    const auto id = spawns_.contains(pid) ? std::nullopt : Latest(pid);
    if (id && !ledger_.processes[*id].ending.over())
      ledger_.processes[*id].ending.how = How::kReplaced;
    NoteUntraced(pid);
  }
  for (const auto& [program, count] : untraced_) ledger_.untraced_programs[program] += count;
}

void Family::ForgetUntraced() {
  // A gap names three programs. More children than this are not running, but were never waited for.
  constexpr size_t kProgramsKept = 64;
  constexpr size_t kMostUnbegun = 1024;
  if (spawns_.size() > kMostUnbegun) spawns_.clear();
  if (execs_.size() > kMostUnbegun) {
    while (!execs_.empty()) NoteUntraced(execs_.begin()->first);
  }
  while (untraced_.size() > kProgramsKept)
    untraced_.erase(
        std::ranges::min_element(untraced_, {}, [](const auto& p) { return p.second; }));
}

void Family::Transfer(Archive& a) {
  a(ProcessRef(ranked_), ProcessRef(latest_), spawns_, execs_, untraced_);
}

}  // namespace gputrace
