// The sampled heap blocks of one process image.
#pragma once

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/ledger/nearby_hash.h"
#include "tools/replay/context.h"

namespace gputrace {

class HeapBlocks {
 public:
  explicit HeapBlocks(const Context& context);

  // For a forked child, whose own records soon correct the level.
  void Inherit(const Heap& parent);

  void Acquire(uint64_t tid, StackId stack, const format::Acquire& record);
  void Release(uint64_t tid, std::string_view function, const format::Release& record);
  void Observe(const format::HeapSampler& record);
  void Observe(const format::HeapLevel& record);
  void Observe(const format::HeapKept& record);

  void AddItems(std::vector<Item>& items) const;

  // For a checkpoint of version 1.
  HeapSource& SourceAt(StackId stack) { return process_.heap.sources[SourceOf(stack)]; }
  void Restore(Series in_use) {
    level_ = in_use.empty() ? 0 : in_use.points().back().value;
    process_.heap.in_use = std::move(in_use);
  }

  void Transfer(Archive& a);

 private:
  struct Block {
    uint64_t address = 0;
    uint32_t source = 0;
    int count = 0;
    uint64_t bytes = 0;  // That it stands for.
    uint64_t size = 0;
    Time since = 0;
  };

  // Blocks that are neighbours tend to come and go together, and so are neighbours in the table
  // too. That takes the place from all but a hash's low seven bits.
  struct AddressHash {
    size_t operator()(uint64_t address) const {
      const uint64_t page = absl::Hash<uint64_t>()(address >> 12);
      return (page + (address >> 5)) << 7 | (page + (address >> 4) * 37) % 128;
    }
  };

  struct Source {
    Account::TallyId tally = 0;
    uint64_t held = 0;
  };

  Account& account() { return account_ != nullptr ? *account_ : OpenAccount(); }
  [[gnu::noinline]] Account& OpenAccount();
  uint32_t SourceOf(StackId stack);
  [[gnu::noinline]] uint32_t AddSource(StackId stack);
  [[gnu::noinline]] void Overwrite(const Block& block);
  void Change(const Block& block, int sign);
  void Plot(uint32_t source);
  [[gnu::noinline]] void EndMove(uint64_t tid);

  Context context_;
  Process& process_;
  Account* account_ = nullptr;  // Made on first use.
  uint64_t level_ = 0;
  absl::flat_hash_map<uint64_t, Block, AddressHash> blocks_;
  absl::flat_hash_map<StackId, uint32_t, NearbyHash> source_ids_;
  std::vector<Source> sources_;  // Parallel to the ledger's.
  // By thread, the block that its realloc has just released. That is plotted with the thread's next
  // record, or a buffer that only ever grows would seem to be emptied each time.
  absl::flat_hash_map<uint64_t, Block> moving_;
};

}  // namespace gputrace
