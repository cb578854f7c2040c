// One process's cache on one card, at one moment and in the time before, as PyTorch's own memory
// snapshots have it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/diagnose/gpu/card_table.h"

namespace gputrace {

struct CacheHistory {
  struct Piece {
    CacheEvent event;
    TensorRole role = TensorRole::kOther;  // Of a tensor.
  };

  uint64_t device = 0;
  std::vector<Piece> events;    // The latest, in order.
  std::vector<Piece> segments;  // This and the next are by address.
  std::vector<Piece> tensors;
  const Failure* failure = nullptr;
  uint64_t free_bytes = 0;  // Of the card.
  Time time = 0;
  bool cut = false;      // Earlier events were left out.
  bool made_up = false;  // Only sizes and stacks are known, as in folded time.
};

// The card and the process that a snapshot is of: the first to fail, or else the one that held
// most.
absl::StatusOr<CardMoment> ChooseCache(const Blame& blame, std::optional<int> rank, bool at_peak);

// Listens to a second replay, until the moment that the first one found.
class CacheRecorder {
 public:
  explicit CacheRecorder(const CardMoment& moment)
      : process_(moment.process), card_(moment.scene->card), until_(moment.scene->time) {}

  void Take(const CacheEvent& event);

  // `blame` and `moment` are of the second replay.
  CacheHistory Finish(const Blame& blame, const CardMoment& moment) const;

 private:
  ProcessId process_;
  CardId card_;
  Time until_;
  bool over_ = false;
  bool cut_ = false;
  std::deque<CacheEvent> events_;
  std::map<uint64_t, CacheEvent> segments_;
  std::map<uint64_t, CacheEvent> tensors_;
};

}  // namespace gputrace
