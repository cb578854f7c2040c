// The rules for records that concern a whole place: what the monitor samples, and what processes
// share.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <set>
#include <string>

#include "tools/fold/plan.h"
#include "tools/fold/segment_lives.h"
#include "tools/fold/thinning.h"
#include "tools/replay/any_of.h"

namespace gputrace {

class PlaceLives {
 public:
  explicit PlaceLives(const Survey& survey);

  // A moment has come.
  void Reach(const Moment& moment);

  void Take(const Position& at, const format::ShmSpace& record);
  void Take(const Position& at, const format::ShmFile& record);
  void Take(const Position& at, const format::ShmListing& record);
  void Take(const Position& at, const format::Shm& record);
  void Take(const Position& at, const format::ShmRename& record) { segments_.Take(at, record); }
  void Take(const Position&, const format::FoldedPromise& record) { segments_.Take(record); }
  void Take(const Position& at, const format::Bind& record);
  void Take(const Position& at, const format::GpuUser& record);
  void Take(const Position& at, const format::GpuCard& record);
  void Take(const Position& at, const format::HostMemory& record);
  void Take(const Position& at, const format::OomKill& record);

  // Only the latest counts.
  template <
      AnyOf<format::NoMonitor, format::NvmlTrouble, format::MonitorEnd, format::ToldToStop> Record>
  void Take(const Position& at, const Record& record) {
    latest_[{Record::kType, 0, {}}] = NewLife(at, record);
  }
  void Take(const Position& at, const format::Surrounding& record) {
    latest_[{format::Surrounding::kType, static_cast<uint64_t>(record.topic),
             std::string(record.name)}] = NewLife(at, record);
  }

  // Keeps what a refused call has named, a segment or a socket.
  void KeepNamed(uint64_t device, std::string_view name);
  // Whether a failure that the monitor would count threads for has just been.
  bool AfterShortageOfTasks(uint64_t time) const;
  void NoteContext();

  void Finish();
  // What is worth keeping only if its writers are kept anyway.
  std::vector<LifePtr> Dispensable(size_t most) const;

  Keeper& keeper() { return keeper_; }
  SegmentLives& segments() { return segments_; }
  const uint64_t& moment(Sight sight) const { return moments_[static_cast<size_t>(sight)]; }

 private:
  struct CardReadings {
    Thinning thinned;
    bool seen_at_failure = false;
  };

  const Survey& survey_;
  Keeper keeper_;
  std::array<uint64_t, 5> moments_ = {};  // The latest of each sight; that of kNothing, of any.
  uint64_t awaiting_listing_ = 0;
  uint64_t awaiting_tasks_ = 0;
  bool had_context_ = false;
  SegmentLives segments_;
  std::set<uint64_t> readings_;  // The times of those that the ledger shows.

  std::map<uint64_t, Thinning> spaces_;   // By device.
  std::map<uint64_t, LifePtr> listings_;  // Likewise, the latest.
  LifePtr listing_;
  std::map<std::string, LifePtr, std::less<>> sockets_;
  std::map<std::string, CardReadings> cards_;
  LifePtr card_users_;
  std::map<std::string, Thinning, std::less<>> scopes_;
  std::deque<LifePtr> kills_;
  std::map<std::tuple<uint8_t, uint64_t, std::string>, LifePtr> latest_;  // By type and subject.
};

}  // namespace gputrace
