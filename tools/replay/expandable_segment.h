// Where PyTorch would have put a job's large tensors, had it used expandable segments: in the
// smallest hole that fits, or else at the end of one range, which it maps page by page.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"

namespace gputrace {

class ExpandableSegment {
 public:
  static constexpr uint64_t kPage = 20 << 20;

  struct Piece {
    auto operator<=>(const Piece&) const = default;

    uint64_t offset = 0;
    uint64_t size = 0;
  };

  // Returns its offset.
  [[gnu::noinline]] uint64_t Place(uint64_t size);
  [[gnu::noinline]] void Free(Piece piece);
  // Makes it hold these alone.
  void Restore(std::vector<Piece> pieces);

  uint64_t mapped() const { return (end_ + kPage - 1) / kPage * kPage; }
  // The bytes of the pages that they touch.
  static uint64_t PagesOf(std::vector<Piece> pieces);

 private:
  void AddHole(uint64_t offset, uint64_t size);
  void RemoveHole(uint64_t offset, uint64_t size);

  absl::btree_map<uint64_t, uint64_t> holes_;
  absl::btree_set<std::pair<uint64_t, uint64_t>> by_size_;
  uint64_t end_ = 0;
};

}  // namespace gputrace
