// Which process is which: parents, forks, execs and endings, in one pid namespace.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/replay/saved/ledger.h"
#include "trace_format/layout.h"

namespace gputrace {

// From the fields of a header that change while its file is written.
void NoteLosses(const format::FileHeader& header, Process& process);

class Family {
 public:
  Family(Ledger& ledger, const Time& now) : ledger_(ledger), now_(now) {}

  struct Birth {
    ProcessId process;
    std::optional<ProcessId> replaced;  // The image that had the pid, if this one came by exec.
    std::optional<ProcessId> outlived;  // The same, if the pid was reused.
  };
  Birth Begin(const format::FileHeader& header);

  std::optional<ProcessId> Latest(uint64_t pid) const;

  void Describe(ProcessId id, const format::Process& record);
  void Spawned(Act act, const format::Spawn& record);
  void Exec(ProcessId id, const format::Exec& record);
  // Returns the process that ended, if it is a traced one.
  std::optional<ProcessId> Ended(const format::Ended& record);

  // Counts the programs that were run and left no trace, and takes launchers' ranks from them.
  void Finish();

  // For a fold, which has room for only so many children that left no trace.
  void ForgetUntraced();

  void Transfer(Archive& a);

 private:
  void NoteUntraced(uint64_t pid);
  void UnrankLaunchers();

  Ledger& ledger_;
  const Time& now_;
  std::vector<ProcessId> ranked_;
  absl::flat_hash_map<uint64_t, ProcessId> latest_;
  absl::flat_hash_map<uint64_t, Act> spawns_;         // Of children that have not begun.
  absl::flat_hash_map<uint64_t, std::string> execs_;  // That no image has followed.
  std::map<std::string, uint64_t> untraced_;          // How often each such program was run.
};

}  // namespace gputrace
