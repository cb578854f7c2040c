#include "tools/views/setup.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/host/host_limit.h"
#include "tools/symbolize/ownership.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

using Topic = Setup::mapped_type;

constexpr size_t kBuildIdShown = 6;
// These say which run or rank it is, not how it was set up.
constexpr std::array kIdentities = {"RANK",    "_ID",       "JOBID",        "PROCID",
                                    "LOCALID", "NODEID",    "STEPID",       "RESTART",
                                    "MASTER_", "NAMESPACE", "GPUTRACE_DIR", "GPUTRACE_RUN"};
// Less is the driver's own.
constexpr uint64_t kLeastNeighbour = uint64_t{1} << 30;

// Without the version, the interpreter's tag, or the hash that wheels add to a bundled library.
std::string Stem(std::string_view path) {
  constexpr size_t kHashSize = 8;
  std::string stem(BaseName(path));
  stem.resize(std::min(stem.size(), stem.find('.')));
  const size_t dash = stem.rfind('-');
  if (dash != std::string::npos && stem.size() - dash == kHashSize + 1 &&
      std::all_of(stem.begin() + static_cast<long>(dash) + 1, stem.end(), absl::ascii_isxdigit)) {
    stem.resize(dash);
  }
  return stem;
}

void AddLibraries(const Ledger& ledger, const std::vector<LibraryRow>& libraries, Topic& facts) {
  for (const LibraryRow& library : libraries) {
    const std::string build =
        library.build_id.empty()
            ? ""
            : "build " + absl::BytesToHexString(library.build_id.substr(0, kBuildIdShown));
    const std::string& known = library.version.empty() ? build : library.version;
    facts[Stem(library.path)].insert({known.empty() ? "loaded" : known, build});
  }
  for (const Process& process : ledger.processes) {
    if (process.python_version != 0)
      facts["Python"].insert({PythonVersion(process.python_version)});
  }
}

void AddLimits(const Ledger& ledger, Topic& facts) {
  const auto add = [&](const char* name, uint64_t limit, bool in_bytes) {
    facts[name].insert({limit == 0 ? "unlimited" : Quantity(limit, in_bytes)});
  };
  for (const Process& process : ledger.processes) {
    if (process.limits.fds == 0) continue;  // Its record was lost.
    add("fds (ulimit -n)", process.limits.fds, false);
    add("fds, hard (ulimit -Hn)", process.limits.hard_fds, false);
    add("address space (ulimit -v)", process.limits.address_space, true);
    add("data (ulimit -d)", process.limits.data, true);
    // These are stored as one more, since 0 is a limit that people have.
    const auto add_stored = [&](const char* name, uint64_t stored, bool in_bytes) {
      facts[name].insert({stored == 0 ? "unlimited" : Quantity(stored - 1, in_bytes)});
    };
    add_stored("locked memory (ulimit -l)", process.limits.locked, true);
    add_stored("processes and threads (ulimit -u)", process.limits.tasks, false);
  }
}

// A run without a monitor has none of these.
void AddMachine(const Ledger& ledger, Setup& setup) {
  for (const Monitoring& place : ledger.monitors) {
    for (const auto& [key, value] : place.surroundings) {
      setup[key.first == format::Topic::kMount ? "mounts" : "machine"][key.second].insert({value});
    }
  }
  for (const MemoryScope& scope : ledger.memory_scopes) {
    if (scope.limit != 0) setup["machine"][LimitName(scope)].insert({Bytes(scope.limit)});
  }
  for (const Process& process : ledger.processes) {
    const uint64_t stored = process.tasks ? process.tasks->counts.group_limit : 0;
    if (stored != 0) setup["machine"]["the cgroup's pids.max"].insert({Count(stored - 1)});
  }
}

void AddCards(const Ledger& ledger, Topic& facts) {
  static constexpr std::array kModes = {"default", "exclusive thread", "prohibited",
                                        "exclusive process"};
  for (const Card& card : ledger.cards) {
    facts["memory"].insert({Bytes(card.capacity)});
    if (card.name.empty()) continue;  // The rest is from NVML too.
    facts["model"].insert({card.name});
    facts["compute mode"].insert(
        {card.compute_mode < kModes.size() ? kModes[card.compute_mode] : "unknown"});
    if (card.ecc != 0) facts["ECC"].insert({card.ecc == 2 ? "on" : "off"});
    facts["uncorrected ECC errors"].insert({Count(card.ecc_errors)});
    if (const auto used = card.used_before) {
      facts["in use before the job"].insert(
          {*used < kLeastNeighbour ? "under " + Bytes(kLeastNeighbour) : Bytes(*used)});
    }
  }
  if (!ledger.cards.empty()) facts["used"].insert({Count(ledger.cards.size())});
  for (const Process& process : ledger.processes) {
    if (process.visible_devices != 0) facts["visible"].insert({Count(process.visible_devices)});
  }
}

void AddSettings(const Ledger& ledger, Topic& facts) {
  for (const Process& process : ledger.processes) {
    if (!process.parent && !process.successor)
      facts["command"].insert({absl::StrJoin(process.command, " ")});
    for (const auto& [name, value] : process.environment) {
      const auto names_it = [&](const char* part) { return name.find(part) != std::string::npos; };
      if (std::ranges::none_of(kIdentities, names_it)) facts[name].insert({value});
    }
  }
}

}  // namespace

Setup SetupOf(const Ledger& ledger, const std::vector<LibraryRow>& libraries) {
  Setup setup;
  AddLibraries(ledger, libraries, setup["libraries"]);
  AddLimits(ledger, setup["limits"]);
  AddCards(ledger, setup["gpus"]);
  AddSettings(ledger, setup["settings"]);
  AddMachine(ledger, setup);
  return setup;
}

}  // namespace gputrace
