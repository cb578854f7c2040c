// Which records of one process's fds a checkpoint needs. It follows FdTable.
#pragma once

#include <string>

#include "tools/fold/entry.h"
#include "tools/fold/segment_lives.h"
#include "tools/replay/fd_map.h"

namespace gputrace {

class FdLives {
 public:
  struct Fd {
    LifePtr life;
    uint64_t arrival = 0;
    uint64_t type = 0;
    std::string name;
    SegmentKey segment;
  };
  using Fds = FdMap<Fd>;

  FdLives(const Judge& judge, SegmentLives& segments) : judge_(judge), segments_(segments) {}

  void Expect(Fds fds) { expected_ = std::move(fds); }
  void Take(const Position& at, const format::Inherit& record);
  void Take(const Position& at, format::Acquire record);
  void Take(const Position& at, const format::Release& record);
  // Listings are dropped, so what one shows to be gone gets a release.
  void Take(const Position& at, const format::FdListing& listing);

  const Fds& fds() const { return fds_; }
  void KeepHeld() const;
  void LetGo();

 private:
  void Insert(const Position& at, uint64_t number, Fd fd);
  void Close(Fds::iterator fd, const Position& at, uint64_t call);

  const Judge& judge_;
  SegmentLives& segments_;
  Fds fds_;
  Fds expected_;
  LifePtr inherited_;
};

}  // namespace gputrace
