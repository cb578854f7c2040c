// The second pass of a fold: hands each record to its rule, and gathers what the rules keep.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "tools/fold/process_lives.h"
#include "tools/fold/stories.h"
#include "tools/read/checkpoint.h"
#include "tools/read/merge.h"

namespace gputrace {

template <typename Rules, typename Record>
concept RuleOf =
    requires(Rules& rules, const Position& at, const Record& record) { rules.Take(at, record); };

// A record with no rule is kept, which is safe and unbounded. A test asks this of every type. The
// rule for a summary is that the next fold writes a new one.
template <typename Record>
concept HasFoldingRule = RuleOf<ProcessLives, Record> || RuleOf<PlaceLives, Record> ||
                         RuleOf<Stories, Record> || format::FoldedRecord<Record> ||
                         AnyOf<Record, format::Thread, format::Fork, format::FdName,
                               format::FdListing, format::FoldedState>;

// What the checkpoint has of one file.
struct SievedFile {
  bool kept = false;
  std::vector<const Entry*> entries;  // In order.
  Damage damage;
};

class Sieve {
 public:
  Sieve(const Trace& trace, Survey& survey, Plan& plan);

  // Of the names that were last in use, the latest `remembered` are kept. The result lasts as long
  // as the sieve.
  std::vector<SievedFile> Run(size_t remembered);

  // For Merge.

  void Begin(size_t file);
  void End(size_t file, const Damage& damage) { files_[file].damage = damage; }
  void Unknown(const RecordPlace& place, std::string_view record);

  template <typename Record>
  void Handle(const RecordPlace& place, const Record& record) {
    const Position at = Reach(place);
    ProcessLives* process = processes_[place.file].get();
    if constexpr (RuleOf<ProcessLives, Record>) {
      if (process != nullptr) return process->Take(at, record);
      if constexpr (std::is_same_v<Record, format::Disarm>) own_[place.file].Add(at, record);
    } else if constexpr (AnyOf<Record, format::Fork, format::FdListing, format::ShmSpace>) {
      Take(at, record);
    } else if constexpr (RuleOf<PlaceLives, Record>) {
      place_.Take(at, record);
    } else if constexpr (std::is_same_v<Record, format::Exec>) {
      if (process != nullptr) stories_.Take(at, record);
    } else if constexpr (RuleOf<Stories, Record>) {
      stories_.Take(at, record);
    } else if constexpr (!HasFoldingRule<Record>) {
      own_[place.file].Add(at, record);
    }
  }

 private:
  using ForkKey = std::tuple<uint64_t, uint64_t, uint64_t>;

  Position Reach(const RecordPlace& place) {
    if (place.time >= next_event_) Pass(place.time);
    return {place.time, order_ += Position::kOrderStep, static_cast<uint32_t>(place.file),
            static_cast<uint32_t>(place.tid)};
  }
  void Pass(uint64_t time);
  void Take(const Position& at, const format::Fork& record);
  void Take(const Position& at, const format::FdListing& listing);
  void Take(Position at, const format::ShmSpace& record);

  void KeepFile(uint32_t file);
  void Gather(size_t remembered);

  const Trace& trace_;
  Survey& survey_;
  Plan& plan_;
  PlaceLives place_;
  Stories stories_;
  std::vector<std::unique_ptr<ProcessLives>> processes_;  // By file, while they hold anything.
  std::vector<Life> own_;                                 // By file.
  std::vector<SievedFile> files_;

  std::map<ForkKey, uint32_t> children_;
  std::map<ForkKey, ProcessLives::ForkPoint> forks_;
  std::vector<std::pair<uint64_t, uint32_t>> finishes_;  // Of files, latest first.
  std::optional<uint32_t> monitor_;                      // The latest to begin.
  std::set<uint32_t> knowing_shm_;  // The processes that have told which /dev/shm is theirs.
  size_t moments_passed_ = 0;
  uint64_t next_event_ = 0;
  uint64_t order_ = 0;
};

}  // namespace gputrace
