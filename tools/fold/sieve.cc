#include "tools/fold/sieve.h"

#include <algorithm>

namespace gputrace {
namespace {

// A child that takes longer than this to make its file, across a fold, inherits nothing known.
constexpr uint64_t kLongestFork = 5 * kSecond;

}  // namespace

Sieve::Sieve(const Trace& trace, Survey& survey, Plan& plan)
    : trace_(trace),
      survey_(survey),
      plan_(plan),
      place_(survey),
      stories_(survey, plan, place_),
      processes_(trace.files.size()),
      own_(trace.files.size()),
      files_(trace.files.size()) {
  for (uint32_t file = 0; file < trace.files.size(); ++file) {
    const format::FileHeader& header = trace.files[file].header;
    if (header.fork_pid != 0)
      children_[{header.fork_start_time, header.fork_pid, header.fork_number}] = file;
    if (const auto finished = survey.files[file].finished) finishes_.emplace_back(*finished, file);
  }
  std::ranges::sort(finishes_, std::greater());
}

// A moment counts from its own time on, and a process holds what it held at its last.
void Sieve::Pass(uint64_t time) {
  for (;;) {
    const Moment* moment =
        moments_passed_ < plan_.moments.size() ? &plan_.moments[moments_passed_] : nullptr;
    const uint64_t next_moment = moment != nullptr ? moment->time : UINT64_MAX;
    const uint64_t next_finish = finishes_.empty() ? UINT64_MAX : finishes_.back().first + 1;
    next_event_ = std::min(next_moment, next_finish);
    if (next_event_ > time || next_event_ == UINT64_MAX) return;
    if (next_finish <= next_moment) {
      if (const auto process = std::move(processes_[finishes_.back().second]))
        process->Finish({}, false);
      finishes_.pop_back();
      continue;
    }
    place_.Reach(*moment);
    if (moment->sight == Sight::kOwn && processes_[moment->file] != nullptr)
      processes_[moment->file]->Reach(moment->time);
    ++moments_passed_;
  }
}

void Sieve::Begin(size_t file) {
  const format::FileHeader& header = trace_.files[file].header;
  Pass(header.start_time);
  if (header.writer == format::Writer::kMonitor) monitor_ = file;
  if (!survey_.files[file].process) return;
  auto& process = processes_[file] =
      std::make_unique<ProcessLives>(survey_, file, plan_.files[file], place_, own_[file]);
  const auto replaced = stories_.Begin(file);
  if (replaced && processes_[*replaced] != nullptr)
    process->Inherit({processes_[*replaced]->Fork().fds}, header.start_time);
  if (auto fork = forks_.extract({header.fork_start_time, header.fork_pid, header.fork_number}))
    process->Inherit(std::move(fork.mapped()), header.start_time);
}

void Sieve::Unknown(const RecordPlace& place, std::string_view record) {
  own_[place.file].entries.emplace_back(Reach(place), record);
}

// A fork is a moment if its child is kept, or may be yet to begin.
void Sieve::Take(const Position& at, const format::Fork& record) {
  ProcessLives* parent = processes_[at.file].get();
  if (parent == nullptr) return;
  const format::FileHeader& header = trace_.files[at.file].header;
  const ForkKey key = {header.start_time, header.pid, record.number};
  const auto child = children_.find(key);
  if (child != children_.end()) forks_[key] = parent->Fork();
  const bool wanted = child != children_.end() ? plan_.files[child->second].whole
                                               : at.time + kLongestFork > survey_.end();
  if (!wanted || !plan_.files[at.file].whole) return;
  parent->Reach(at.time);
  own_[at.file].Add(at, record);
}

// As in a replay, a listing may straddle an exec, or come after the trace of its process stopped.
void Sieve::Take(const Position& at, const format::FdListing& listing) {
  const auto file = stories_.LatestFile(listing.pid);
  if (!file || processes_[*file] == nullptr) return;
  const Process& process = survey_.ProcessOf(*file);
  const bool own = at.time - survey_.TimeOf(process.start) > listing.duration;
  const Damage& damage = files_[*file].damage;
  const bool cut = process.stop_error != 0 || (!IsCutShort(trace_.files[*file]) &&
                                               damage.damaged_bytes + damage.torn_bytes != 0);
  const bool over =
      process.ending.how != Ending::How::kUnknown && at.time > survey_.TimeOf(process.ending.time);
  if (own && !cut && !over) processes_[*file]->Reconcile({at.time, at.order, *file}, listing);
}

// Whoever looked, it goes in the monitor's file, so that it keeps no worker.
void Sieve::Take(Position at, const format::ShmSpace& record) {
  if (processes_[at.file] != nullptr) {
    if (record.device != format::kSystemVDevice && knowing_shm_.insert(at.file).second)
      own_[at.file].Add(at, record);
    if (monitor_) at = {at.time, at.order, *monitor_};
  }
  place_.Take(at, record);
}

void Sieve::KeepFile(uint32_t file) {
  if (std::exchange(files_[file].kept, true)) return;
  const auto add = [&](const auto& entries) {
    for (const Entry& entry : entries) files_[file].entries.push_back(&entry);
  };
  add(own_[file].entries);
  add(survey_.files[file].totals);
  if (plan_.files[file].whole) add(survey_.files[file].details);
  if (plan_.files[file].whole) add(survey_.files[file].histories);
  add(plan_.files[file].traffic);
  if (plan_.files[file].whole) add(survey_.files[file].marks);
  if (const Story* story = stories_.OfFile(file)) place_.keeper().Keep(story->life);
}

// A kept record needs its writer, who needs its parent and its other images.
void Sieve::Gather(size_t remembered) {
  std::vector<uint32_t> due;
  for (uint32_t file = 0; file < files_.size(); ++file) {
    const bool monitor = trace_.files[file].header.writer == format::Writer::kMonitor;
    if (plan_.files[file].whole || IsCutShort(trace_.files[file]) || file == 0 ||
        (monitor && !own_[file].entries.empty())) {
      due.push_back(file);
    }
  }
  if (monitor_) due.push_back(*monitor_);
  const auto add = [&](const Life& life) {
    for (const Entry& entry : life.entries) {
      files_[entry.at.file].entries.push_back(&entry);
      if (!files_[entry.at.file].kept) due.push_back(entry.at.file);
    }
  };
  const std::vector<LifePtr>& lives = place_.keeper().lives();
  for (size_t added = 0; added < lives.size() || !due.empty();) {
    if (due.empty()) {
      add(*lives[added++]);
      continue;
    }
    const uint32_t file = due.back();
    due.pop_back();
    if (files_[file].kept) continue;
    KeepFile(file);
    const Story* story = stories_.OfFile(file);
    if (story == nullptr) continue;
    due.insert(due.end(), story->files.begin(), story->files.end());
    if (const auto parent = survey_.ProcessOf(file).parent) due.push_back(survey_.file_of[*parent]);
  }
  for (const LifePtr& life : place_.Dispensable(remembered)) {
    const auto has_writer = [&](const Entry& entry) { return files_[entry.at.file].kept; };
    if (!life->kept && std::ranges::all_of(life->entries, has_writer)) add(*life);
  }
}

std::vector<SievedFile> Sieve::Run(size_t remembered) {
  Merge(std::span(trace_.files), *this).Run();
  Pass(survey_.end() + 1);
  for (uint32_t file = 0; file < processes_.size(); ++file) {
    if (processes_[file] != nullptr)
      processes_[file]->Finish({survey_.end(), order_ + Position::kOrderStep, file}, true);
  }
  place_.Finish();
  stories_.Finish();
  Gather(remembered);
  for (SievedFile& file : files_) {
    const auto rank = [](const Entry* entry) { return std::pair(entry->at.time, entry->at.order); };
    std::ranges::stable_sort(file.entries, {}, rank);
    const auto twins =
        std::unique(file.entries.begin(), file.entries.end(), [&](const Entry* a, const Entry* b) {
          return rank(a) == rank(b) && a->coded() == b->coded() && !b->at.repeatable;
        });
    file.entries.erase(twins, file.entries.end());
  }
  return std::move(files_);
}

}  // namespace gputrace
