// Which records of a place's shared-memory segments a checkpoint needs. It follows Segments.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "absl/container/node_hash_map.h"
#include "tools/fold/entry.h"
#include "tools/replay/segments.h"

namespace gputrace {

class SegmentLives {
 public:
  // `judge` knows the moments of shared memory, and `any_moment` is the latest of any sort.
  SegmentLives(const Judge& judge, const uint64_t& any_moment)
      : judge_(judge), any_moment_(any_moment) {}

  // An fd or a mapping. Use returns the life that theirs needs, which is null for no segment.
  LifePtr Use(SegmentKey key, uint64_t time);
  void EndUse(SegmentKey key);

  // `space` is the latest ShmSpace of the device, against which a size is judged.
  void Take(const Position& at, const format::Shm& record, const LifePtr& space);
  void Take(const Position& at, const format::ShmRename& record);
  void Take(const format::FoldedPromise& record) { job_size_given_ = record.job_size; }

  // Of the segment that has, or last had, the name.
  LifePtr Named(uint64_t device, std::string_view name) const;

  void KeepLiving();
  // The latest to die, newest first. An fd of one may be on its way to another process, and its
  // name may yet be asked for.
  std::vector<LifePtr> Dead(size_t most) const;

 private:
  // A record that the next of its sort makes useless.
  struct Look {
    uint64_t time = 0;
    std::vector<uint64_t> orders;
    std::string name;
    bool first = true;
  };

  struct Segment {
    LifePtr life;
    std::string name;
    uint64_t links = 0;
    uint64_t uses = 0;
    uint64_t size = 0;
    uint64_t counted_size = 0;
    bool created = false;
    bool unlinked = false;
    uint64_t death = 0;  // Its number among the deaths, while it is dead.
    std::map<format::ShmAction, Look> looks;
    std::vector<Position> sizings;  // The starts of calls that have not ended.
    std::optional<std::pair<Position, Position>> failed_sizing;  // The latest: its start and end.
  };

  Segment& Find(SegmentKey key, uint64_t time);
  void Name(SegmentKey key, Segment& segment, std::string name);
  void Supersede(Segment& segment, const format::Shm& record, uint64_t time, size_t from) const;
  bool KeepsSizing(Segment& segment, const Position& at, bool failed) const;
  void Settle(SegmentKey key, Segment& segment);

  Judge judge_;
  const uint64_t& any_moment_;
  absl::node_hash_map<SegmentKey, Segment> segments_;
  std::map<std::pair<uint64_t, std::string>, uint64_t> names_;  // To inodes.
  std::map<uint64_t, uint64_t> job_sizes_;                      // By device.
  std::optional<uint64_t> job_size_given_;
  std::deque<std::pair<SegmentKey, uint64_t>> deaths_;
  uint64_t last_death_ = 0;
};

}  // namespace gputrace
