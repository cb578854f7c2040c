// The NCCL records of one host's processes, and what NCCL acquires for their communicators.
#pragma once

#include <memory>
#include <vector>

#include "tools/read/merge.h"
#include "tools/read/run_clock.h"
#include "tools/replay/definitions.h"
#include "tools/replay/nccl_costs.h"
#include "tools/replay/nccl_logger.h"

namespace gputrace {

// Where to read a process's records again.
struct NcclSource {
  TraceFile file;
  RunClock clock;
};
using NcclSources = std::map<ProcessId, NcclSource>;

class NcclHost {
 public:
  NcclHost(RunClock clock, Ledger& ledger) : clock_(clock), ledger_(ledger) {}

  void AddFile() { users_.emplace_back(); }

  template <format::NcclRecord Record>
  void Add(const RecordPlace& at, const Record& record) {
    UserOf(at.file).book.Add(at.tid, at.time, record);
  }

  template <typename Record>
  void Observe(size_t file, Definitions& definitions, const Record& record) {
    if constexpr (std::is_same_v<Record, format::Shm>) {
      if (record.name.text.starts_with(kNcclSegments)) UserOf(file).made_segments = true;
    }
    if (users_[file] != nullptr) users_[file]->costs.Observe(definitions, record);
  }

  // Moves what the file told into the ledger, and counts its calls.
  void End(size_t file, const TraceFile& source, ProcessId process, Definitions& definitions);

  // The calls so far were made before the stretch that is reported on.
  void ForgetCalls();

  NcclSources& sources() { return sources_; }

 private:
  static constexpr std::string_view kNcclSegments = "/dev/shm/nccl-";

  struct User {
    explicit User(const StackTable& stacks) : costs(stacks, book) {}
    NcclLogger book;
    NcclCosts costs;
    bool made_segments = false;
  };

  User& UserOf(size_t file) {
    if (users_[file] == nullptr) users_[file] = std::make_unique<User>(ledger_.stacks);
    return *users_[file];
  }

  RunClock clock_;
  Ledger& ledger_;
  NcclSources sources_;
  std::vector<std::unique_ptr<User>> users_;
};

// After every host: joins the processes' communicators, and finds exactly where any part ways.
void JoinNccl(const NcclSources& sources, Ledger& ledger);

}  // namespace gputrace
