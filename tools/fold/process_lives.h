// The rules for the records of one process image.
#pragma once

#include <map>
#include <string>

#include "tools/fold/fd_lives.h"
#include "tools/fold/gpu_lives.h"
#include "tools/fold/handle_lives.h"
#include "tools/fold/mapping_lives.h"
#include "tools/fold/nccl_checkpoint.h"
#include "tools/fold/place_lives.h"
#include "tools/replay/stack_roles.h"

namespace gputrace {

class ProcessLives {
 public:
  // `own` gets the records that say who the process is, which are kept if anything of it is.
  ProcessLives(Survey& survey, uint32_t file, PlannedFile& plan, PlaceLives& place, Life& own);

  void Take(const Position& at, const format::Acquire& record);
  void Take(const Position& at, const format::Release& record);
  void Take(const Position& at, const format::Refuse& record);
  void Take(const Position& at, const format::Inherit& record) { fds_.Take(at, record); }
  void Take(const Position& at, const format::InheritMapping& record) {
    mappings_.Take(at, record);
  }
  void Take(const Position& at, const format::Call& record);
  void Take(const Position& at, const format::Limits& record);
  void Take(const Position& at, const format::Variable& record);
  void Take(const Position& at, const format::GpuPool& record);
  void Take(const Position& at, const format::GpuSpace& record) { space_.emplace(at, record); }
  void Take(const Position& at, const format::HeapLevel& record) {
    heap_level_.emplace(at, record);
  }
  void Take(const Position&, const format::HeapKept& record) { heap_.Undo(record.address); }
  void Take(const Position&, const format::FoldedBackward& record);

  // Definitions, and what happens once.
  template <AnyOf<format::Module, format::Export, format::Code, format::Frames, format::Stack,
                  format::Python, format::Process, format::Teardown, format::Exit,
                  format::GpuDevice, format::HeapSampler, format::Attach, format::Disarm>
                Record>
  void Take(const Position& at, const Record& record) {
    own_.Add(at, record);
  }

  void Take(const Position& at, const format::NcclRecord auto& record) {
    if (nccl_ == nullptr) nccl_ = std::make_unique<NcclCheckpoint>();
    nccl_->Add(at.tid, at.time, record);
    last_of_nccl_ = at;
  }

  // All that these tell is in the summary, or in the plan for a failure.
  template <AnyOf<format::Recover, format::Passed, format::Usage> Record>
  static void Take(const Position&, const Record&) {}
  static void Take(const Position&, const format::MarkRecord auto&) {}

  void Reconcile(const Position& at, const format::FdListing& listing) { fds_.Take(at, listing); }
  void Reach(uint64_t own_moment) { inheritable_.own_moment = own_moment; }

  struct ForkPoint {
    FdLives::Fds fds;
    MappingLives::Pieces mappings;
  };
  ForkPoint Fork() const { return {fds_.fds(), mappings_.pieces()}; }
  void Inherit(ForkPoint point, uint64_t time);

  // At the image's end, or at the cut if it `goes_on`.
  void Finish(const Position& at, bool goes_on);

 private:
  enum class Table : uint8_t { kNone, kFds, kMappings, kLocks, kHeap, kHandles, kGpu };
  struct Call {
    Table table = Table::kNone;
    Resource::Table gpu = Resource::Table::kNone;
    uint32_t resource = 0;
  };

  Call CallOf(uint64_t id, format::Key key) const;
  void Unlock(const Position& at, const Call& call, const format::Release& record);
  void ReleaseHandle(const Position& at, const Call& call, const format::Release& record);
  std::optional<format::FoldedBackward> BackwardFor(uint64_t id, bool makes_tensor);

  const FileStacks& stacks_;
  StackTable& table_;
  PlannedFile& plan_;
  PlaceLives& place_;
  Life& own_;
  Judge inheritable_;
  Judge of_handles_;
  Judge of_gpu_;
  Judge of_heap_;
  absl::flat_hash_map<uint64_t, Call> calls_;
  std::map<std::string, uint32_t, std::less<>> resources_;
  StackRoles roles_;

  FdLives fds_;
  MappingLives mappings_;
  MappingLives locks_;  // Locked ranges are cut as mappings are.
  HandleLives handles_{of_handles_};
  HandleLives heap_{of_heap_};
  GpuLives gpu_{of_gpu_};
  Thinning limits_;
  std::map<std::string, Thinning> variables_;
  std::map<std::pair<uint64_t, uint64_t>, Thinning> pools_;
  std::optional<Entry> space_;  // That the next Refuse takes.
  std::optional<Entry> heap_level_;
  std::unique_ptr<NcclCheckpoint> nccl_;
  Position last_of_nccl_;
};

}  // namespace gputrace
