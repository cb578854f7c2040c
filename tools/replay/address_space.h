// The mappings that one process image made or inherited.
#pragma once

#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "tools/replay/context.h"

namespace gputrace {

struct LiveMapping {
  void Transfer(Archive& a) {
    a(end, StackRef(stack), traits, name, segment, inherited, opens, tally, Began(since));
  }

  uint64_t end = 0;
  StackId stack = 0;
  uint64_t traits = 0;
  std::string name;
  SegmentKey segment;
  bool inherited = false;
  uint32_t opens = 1;
  Account::TallyId tally = 0;
  Time since = 0;
};

class AddressSpace {
 public:
  using Mapping = LiveMapping;
  using Mappings = absl::btree_map<uint64_t, Mapping>;  // By start; they never overlap.

  explicit AddressSpace(const Context& context);

  void Inherit(const Mappings& mappings);

  // `name` is that of the mapped file.
  void Map(uint64_t tid, StackId stack, const format::Acquire& record, const std::string& name);
  void Unmap(uint64_t tid, const format::Release& record);
  // The thread's last Unmap, if it began at `start`, did not happen.
  void Undo(uint64_t tid, uint64_t start);

  const Mappings& mappings() const { return mappings_; }
  std::vector<Holding> Holdings() const;
  void AddItems(std::vector<Item>& items) const;

  // As the image ends.
  void LetGo();

  void Transfer(Archive& a);

 private:
  struct Unmapped {
    uint64_t start = 0;
    Time time = 0;
    uint64_t released = 0;
    bool split_first = false;  // Part of the first mapping was left below the cut.
    bool split_last = false;
    std::vector<std::pair<uint64_t, Mapping>> pieces;
  };

  void Insert(uint64_t start, Mapping mapping);
  void Cut(uint64_t start, uint64_t end, Unmapped& cut);
  What WhatIs(const Mapping& mapping) const;
  SegmentUse UseOf(const Mapping& mapping) const {
    return {context_.process, mapping.stack, mapping.inherited, true};
  }

  Context context_;
  Account& account_;
  Mappings mappings_;
  absl::flat_hash_map<uint64_t, Unmapped> last_unmapped_;  // By thread.
};

}  // namespace gputrace
