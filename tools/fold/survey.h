// The first pass of a fold: an ordinary replay up to the cut. It tells which moments and processes
// matter, and its books become the summaries.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/fold/entry.h"
#include "tools/ledger/ledger.h"
#include "tools/read/trace.h"

namespace gputrace {

// Between the stacks of the ledger and the ids of one file.
class FileStacks {
 public:
  struct Ids {
    uint64_t stack = 0;
    uint64_t backward = 0;
  };

  void Add(uint64_t id, StackId stack, const StackTable& table);
  StackId Of(uint64_t id) const;
  Ids IdsOf(StackId stack, const StackTable& table) const;
  uint64_t IdOf(StackId stack) const;

 private:
  absl::flat_hash_map<uint64_t, StackId> stacks_;
  absl::flat_hash_map<StackId, uint64_t> ids_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint64_t> ids_by_frames_;
};

struct SurveyedFile {
  std::optional<ProcessId> process;
  std::optional<uint64_t> finished;  // When it let go of all that it held.
  FileStacks stacks;
  std::map<std::string, CallCount> calls;

  // Its summary, of which a process that is only named needs the first part.
  std::vector<Entry> totals;
  std::vector<Entry> details;
  std::vector<Entry> histories;  // Only charts need these, so they are the first to go.
  std::vector<Entry> marks;      // No verdict needs these.
};

// Times are those of the files, except inside the ledger.
struct Survey {
  uint64_t TimeOf(Time time) const { return start + time; }
  uint64_t end() const { return TimeOf(ledger.end); }
  const Process& ProcessOf(size_t file) const { return ledger.processes[*files[file].process]; }

  uint64_t start = 0;
  Ledger ledger;
  std::vector<SurveyedFile> files;
  std::vector<uint32_t> file_of;  // By process.
};

// `trace` is of one place, and its files are cut.
Survey SurveyOf(const Trace& trace);

}  // namespace gputrace
