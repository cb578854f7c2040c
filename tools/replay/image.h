// One process image during replay: what it holds, and what its calls do to that.
#pragma once

#include <map>
#include <string>

#include "tools/replay/address_space.h"
#include "tools/replay/definitions.h"
#include "tools/replay/device_memory.h"
#include "tools/replay/episodes.h"
#include "tools/replay/fd_table.h"
#include "tools/replay/handle_table.h"
#include "tools/replay/heap_blocks.h"
#include "tools/replay/locked_memory.h"
#include "tools/replay/mark_table.h"
#include "tools/replay/nccl_process.h"
#include "tools/replay/rhythm.h"

namespace gputrace {

// Who bound each named Unix socket of a host, and when.
using SocketOwners = std::map<std::string, std::pair<ProcessId, Time>>;

class Image {
 public:
  Image(const Context& context, const SocketOwners& sockets, Cards& cards);

  void Acquire(uint64_t tid, const format::Acquire& record);
  void Release(uint64_t tid, const format::Release& record);
  void Refuse(uint64_t tid, const format::Refuse& record);
  // Returns the scene if it is a new one, which still lacks its holdings.
  std::shared_ptr<Scene> Refuse(uint64_t tid, const format::DiskFull& record);
  void Recover(uint64_t tid, const format::Recover& record);
  void Observe(uint64_t tid, const format::Shm& record);
  void Observe(const format::ShmSpace& record);
  void Observe(const format::Usage& record);
  void Observe(const format::Tasks& record);
  void Observe(const format::FdListing& listing);
  void Observe(const format::ShmListing& listing, const std::vector<OutsideFiles>& outside);

  // Later releases are not the program's work.
  void TearDown();
  // A checkpoint that has none leaves the turnover unknown until now.
  void RestoreTurnover(Series turnover);

  std::vector<Item> Items() const;

  // Closes the process's accounts. With `let_go`, what it held is free for others to be blamed for.
  void Finish(bool with_items, bool let_go);

  const Context& context() const { return context_; }
  Process& process() const { return process_; }
  Episodes& episodes() { return episodes_; }
  HandleTable& handles() { return handles_; }
  Definitions& definitions() { return definitions_; }
  DeviceMemory& gpu() { return gpu_; }
  HeapBlocks& heap() { return heap_; }
  MarkTable& marks() { return marks_; }
  bool uses_nccl() const { return nccl_ != nullptr; }
  NcclProcess& nccl() {
    if (nccl_ == nullptr) nccl_ = std::make_unique<NcclProcess>(context_, definitions_);
    return *nccl_;
  }
  FdTable& fds() { return fds_; }
  AddressSpace& address_space() { return address_space_; }

  void Transfer(Archive& a);

 private:
  bool Classify(const format::Refuse& record, bool of_shm, Failure& failure) const;
  void RefuseOnGpu(const CallInfo& call, const format::Refuse& record, Failure failure);
  void Describe(Shortage shortage, Act act, uint64_t device, Scene& scene);

  Context context_;
  Process& process_;
  uint64_t releases_ = 0;
  const SocketOwners& sockets_;
  Definitions definitions_;
  FdTable fds_;
  AddressSpace address_space_;
  HandleTable handles_;
  HeapBlocks heap_;
  LockedMemory locks_{context_};
  MarkTable marks_{context_};
  DeviceMemory gpu_;
  Episodes episodes_;
  Rhythm rhythm_{context_, gpu_.roles()};
  std::unique_ptr<NcclProcess> nccl_;
  std::map<Shortage, Time> counted_scenes_;
  std::vector<Sizing> rivals_;  // Of the latest scene of shared memory.
};

}  // namespace gputrace
