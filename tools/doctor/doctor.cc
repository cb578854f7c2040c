#include "tools/doctor/doctor.h"

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "tools/doctor/verdicts.h"
#include "tools/read/setting.h"
#include "tools/replay/replayer.h"
#include "tools/symbolize/stack_names.h"
#include "trace_format/mailbox.h"
#include "trace_format/names.h"

namespace gputrace::doctor {
namespace {

namespace fs = std::filesystem;
using enum Outcome;

// A temporary folder of runs.
class Bench {
 public:
  Bench(const Setup& setup, const fs::path& parent) : setup_(setup) {
    std::string name = fs::absolute(parent / "gputrace-doctor-XXXXXX");
    if (mkdtemp(name.data()) != nullptr) {
      folder_ = name;
    } else {
      trouble_ = "cannot write in " + parent.string() + ": " + strerror(errno);
    }
  }
  ~Bench() {
    std::error_code ignored;
    if (!folder_.empty()) fs::remove_all(folder_, ignored);
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;

  const std::string& trouble() const { return trouble_; }
  fs::path operator/(const std::string& name) const { return folder_ / name; }

  std::vector<std::string> Workload(const std::string& task) const {
    return {setup_.library.parent_path() / "gputrace/doctor-workload", task};
  }

  Child Start(const std::string& run, std::vector<std::string> command,
              bool monitored = false) const {
    Settings settings = {{"LD_PRELOAD", setup_.preload},
                         {format::kStartVariable, ""},
                         {format::kDirVariable, folder_},
                         {format::kRunVariable, run}};
    if (!monitored) settings[format::kMonitorVariable] = "0";
    return {std::move(command), settings, folder_ / (run + ".stderr")};
  }

  std::pair<Reply, Ledger> Trace(const std::string& run, std::vector<std::string> command) const {
    const Reply reply = Start(run, std::move(command)).Await();
    const auto trace = OpenTrace({folder_ / run});
    return {reply, trace.ok() ? Replay(*trace) : Ledger()};
  }

 private:
  const Setup& setup_;
  fs::path folder_;
  std::string trouble_;
};

Check CheckFiles(const char* name, const Bench& bench, const std::string& where) {
  if (!bench.trouble().empty()) return {name, kFailed, bench.trouble()};
  const auto [reply, ledger] = bench.Trace("files", bench.Workload("files"));
  return JudgeFiles(name, where, reply, ledger);
}

// Tries the file system that traces will go to, without making their folder.
Check CheckFolder(const Setup& setup) {
  const fs::path folder = fs::absolute(setup.runs_folder);
  fs::path existing = folder;
  for (std::error_code error; !fs::exists(existing, error) && existing.has_relative_path();)
    existing = existing.parent_path();
  return CheckFiles("folder", Bench(setup, existing), folder);
}

Check CheckPython(const Setup& setup, const Bench& bench) {
  const std::string python = setup.python.value_or("python3");
  const fs::path script = bench / "open_one.py";
  std::ofstream(script) << kPythonScript;
  const auto [reply, ledger] = bench.Trace("python", {python, script});
  if (reply.kind == Reply::Kind::kNotFound && !setup.python) {
    return {"python", kNotChecked, "no python3 on the PATH; name one with --python"};
  }
  StackNames stacks(ledger.stacks);
  return JudgePython(python, reply, ledger, stacks);
}

// Adds the checks of the monitor, the GPU and NVML, and returns whether there is a GPU to go on
// with.
bool CheckFromOutside(const Bench& bench, std::vector<Check>& checks) {
  const bool monitored = !format::MeansOff(Setting(format::kMonitorVariable));
  const fs::path run = bench / "watch";
  Reply reply;
  Sightings seen;
  bool has_nvml = false;
  {
    Child child = bench.Start("watch", bench.Workload("watch"), true);
    reply = child.Await();
    has_nvml = reply.done() && reply.text.starts_with('1');
    seen = AwaitSightings(run, [&](const Sightings& now) {
      return !monitored || now.ended || (now.sampled && (!has_nvml || now.card || now.nvml_error));
    });
  }
  // Its folder is about to be removed.
  if (seen.sampled) AwaitSightings(run, [](const Sightings& now) { return now.ended; });

  checks.push_back(monitored ? JudgeMonitor(seen)
                             : Check{"monitor", kNotChecked,
                                     std::string(format::kMonitorVariable) + " turns it off"});
  checks.push_back(reply.done() ? Check{"gpu", kOk, reply.text.erase(0, 2)}
                                : Unfinished("gpu", reply));
  if (has_nvml && seen.sampled) {
    checks.push_back(JudgeNvml(seen));
  } else {
    checks.push_back(
        {"nvml", kNotChecked,
         !reply.done() ? "it needs a GPU"
         : has_nvml ? "it needs the monitor"
                    : "libnvidia-ml.so.1 does not load, so reports will not show other processes"});
  }
  return reply.done();
}

// Each in a process of its own, whose peak is then that of the one route.
void CheckRoutes(const Bench& bench, std::vector<Check>& checks) {
  bool hung = false;
  for (const Route& route : kRoutes) {
    const std::string name(route.name);
    if (hung) {
      checks.push_back({name, kNotChecked, "the driver hangs"});
      continue;
    }
    const auto [reply, ledger] = bench.Trace(name, bench.Workload(name));
    checks.push_back(JudgeRoute(route, reply, ledger));
    hung = reply.kind == Reply::Kind::kSilent;
  }
}

}  // namespace

std::vector<Check> Examine(const Setup& setup) {
  const std::string temporary = Setting("TMPDIR");
  const Bench bench(setup, temporary.empty() ? "/tmp" : temporary);
  std::vector<Check> checks = {CheckFiles("library", bench, setup.library)};
  if (checks[0].outcome != kOk) return checks;
  checks.push_back(CheckFolder(setup));
  checks.push_back(CheckPython(setup, bench));
  if (CheckFromOutside(bench, checks)) CheckRoutes(bench, checks);
  return checks;
}

}  // namespace gputrace::doctor
