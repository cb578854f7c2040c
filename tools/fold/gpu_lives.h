// Which records of one process's GPU resources a checkpoint needs. It follows DeviceMemory.
#pragma once

#include <map>
#include <memory>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "tools/fold/entry.h"
#include "tools/replay/definitions.h"
#include "trace_format/gpu.h"

namespace gputrace {

class GpuLives {
 public:
  explicit GpuLives(const Judge& judge) : judge_(judge) {}

  // `resource` is any number that stands for the call's. Returns the life that the record began or
  // joined, if any.
  Life* Take(const Position& at, Resource::Table table, uint32_t resource,
             const format::Acquire& record);
  void Take(const Position& at, Resource::Table table, uint32_t resource,
            const format::Release& record);

  void KeepHeld() const;

 private:
  struct Block {
    LifePtr life;
    uint64_t device = 0;  // Whose last context takes it along, if any does.
  };

  // Virtual memory has one life, with all its handles and ranges.
  struct Virtual {
    LifePtr life;
    bool mapped = false;
  };
  struct Handle {
    std::shared_ptr<Virtual> memory;
    std::vector<Position> retains;  // Beyond the first.
  };
  struct Range {
    std::shared_ptr<Virtual> memory;
    uint64_t size = 0;
    std::optional<Position> again;  // Where it was mapped, unless that was the memory's first time.
  };

  // A device has one life from its first context to its last.
  struct Device {
    LifePtr life;
    uint64_t contexts = 0;
    uint64_t retains = 0;
    std::vector<Position> further;  // What has been added to the first retain.
    bool had_context = false;
  };
  struct Context {
    uint64_t device = 0;
    std::optional<Position> further;
  };

  Life* AcquireHandle(const Position& at, const format::Acquire& record);
  void ReleaseHandle(const Position& at, const format::Release& record);
  Life* Map(const Position& at, const format::Acquire& record);
  void Unmap(const Position& at, const format::Release& record);
  Life* AcquireContext(const Position& at, const format::Acquire& record);
  void ReleaseContext(const Position& at, const format::Release& record);
  void Close(const LifePtr& life, const std::optional<Position>& opened, const Position& at,
             const format::Release& record) const;

  const Judge& judge_;
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, Block> blocks_;
  absl::flat_hash_map<uint64_t, Handle> handles_;
  absl::btree_map<uint64_t, Range> ranges_;
  absl::flat_hash_map<uint64_t, Context> contexts_;
  std::map<uint64_t, Device> devices_;
};

}  // namespace gputrace
