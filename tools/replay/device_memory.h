// What one process image has on its GPUs: driver memory, the tensors inside it, and objects.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "tools/ledger/survey.h"
#include "tools/replay/cards.h"
#include "tools/replay/context.h"
#include "tools/replay/definitions.h"
#include "tools/replay/expandable_segment.h"
#include "tools/replay/stack_roles.h"
#include "tools/replay/step_clock.h"
#include "trace_format/gpu.h"

namespace gputrace {

class DeviceMemory : public CardTenant {
 public:
  DeviceMemory(const Context& context, Cards& cards)
      : context_(context),
        process_(context.ledger.processes[context.process]),
        cards_(cards),
        roles_(context.ledger.stacks),
        stages_(context.ledger.stacks) {}

  // These two return the stack to blame, which for the autograd thread is inferred.
  StackId Acquire(uint64_t thread, CallInfo& call, StackId stack, const format::Acquire& record);
  StackId Refused(const CallInfo& call, StackId stack, uint64_t device);
  void Release(uint64_t thread, CallInfo& call, const format::Release& record);

  void Observe(const format::GpuDevice& record);
  void Observe(const format::GpuSpace& record);
  void Observe(const format::GpuPool& record);
  void Observe(const Survey& survey);

  // With no `device`, the shortage is of pinned memory.
  void Describe(uint64_t device, Scene& scene);

  void AddItems(std::vector<Item>& items) const;

  CardUse& UseOf(uint64_t device) { return process().cards[DeviceOf(device).use]; }
  StackRoles& roles() { return roles_; }

  // As the image ends.
  void Finish();

  uint64_t Traced(CardId card) const override;
  bool HasContext(CardId card) const override;
  CardUser Describe(CardId card) const override;

  void Transfer(Archive& a);

 private:
  // A piece of memory, or an object with no size.
  struct Block {
    Account* account = nullptr;  // Null while it is charged to none.
    Account::TallyId tally = 0;
    StackId stack = 0;
    uint64_t size = 0;
    Time since = 0;
    format::GpuTraits traits;
    bool tensor = false;
    bool in_cache = false;

    // Of a tensor.
    uint64_t tick = 0;
    uint64_t pass = 0;    // The one that it was made in, if any.
    uint64_t offset = 0;  // In its device's expandable segment, if it is large.

    // Of a segment of the cache.
    bool vacant = false;  // The one tensor that filled it has gone.
    bool beside_vacant = false;
    bool on_card() const;
  };

  // It lives until it is both unmapped and released.
  struct Virtual {
    Block block;
    uint64_t users = 1;
  };

  struct Range {
    uint64_t size = 0;
    std::shared_ptr<Virtual> memory;
  };

  struct Device {
    CardId card = 0;
    size_t use = 0;  // An index into the process's `cards`.
    uint64_t contexts = 0;
    uint64_t retains =
        0;  // Of the primary context, which is one of `contexts` while there are any.
    uint64_t owned = 0;
    uint64_t pooled = 0;
    uint64_t load = 0;
    std::map<uint64_t, uint64_t> pools;
    std::optional<uint64_t> free_bytes;
    uint64_t tensor_bytes = 0;
    StepState progress;  // Only its peaks.
    ExpandableSegment expandable;

    uint64_t traced() const;
  };

  // The sizes and lives of the large tensors from one path.
  struct Sizes {
    StackId stack = 0;
    uint64_t tick = 0;
    uint64_t largest = 0;  // In that tick.
    uint64_t earlier = 0;  // Before it.
    uint64_t rises = 0;
    // Of those that went two or more ticks after they came.
    uint64_t longest_life = 0;
    uint64_t longest_ended = 0;
    uint64_t last_ended = 0;
  };

  // What follows from a tensor's stack.
  struct TensorSite {
    Staging staging;
    uint64_t path = 0;
    Account* account = nullptr;  // Null until one is charged.
    Account::TallyId tally = 0;
  };

  // A backward pass or an optimizer's step that is under way.
  struct Pass {
    uint64_t number = 0;
    TensorRole role = TensorRole::kOther;  // Of what outlives it. kOther if there is no pass.
    StackId stack = 0;                     // Of its first tensor.
    uint64_t thread = 0;                   // That waits for it.
    bool handed_over = false;              // To the autograd thread.
    uint64_t bytes = 0;                    // Of its tensors that still live.
  };

  Process& process() const { return process_; }
  Device& DeviceOf(uint64_t device, std::string_view uuid = {}) {
    return last_device_ != nullptr && last_device_->first == device ? last_device_->second
                                                                    : FindDevice(device, uuid);
  }
  [[gnu::noinline]] Device& FindDevice(uint64_t device, std::string_view uuid);
  const std::pair<const uint64_t, Device>* OnCard(CardId card) const;

  Block NewBlock(StackId stack, const format::Acquire& record);
  void Occupy(const Block& block, int sign);
  [[gnu::noinline]] void Charge(Block& block, std::string_view resource);
  void ChargeTally(Block& block);
  void Discharge(const Block& block);
  void Drop(const Block& block);
  void LetGo(Virtual& memory);
  void AcquireHandle(StackId stack, const format::Acquire& record);
  void Map(const format::Acquire& record);
  void Unmap(uint64_t start, uint64_t size);
  void AcquireContext(StackId stack, const format::Acquire& record);
  void ReleaseContext(const format::Release& record);
  void Announce(uint64_t address, const Block& block, bool acquired) {
    if (cards_.observer) TellObserver(address, block, acquired);
  }
  [[gnu::noinline]] void TellObserver(uint64_t address, const Block& block, bool acquired);

  // device_tensors.cc
  void AcquireTensor(uint64_t thread, CallInfo& call, StackId stack, const format::Acquire& record);
  [[gnu::noinline]] void ReleaseTensor(uint64_t thread, uint64_t address);
  void NoteTensor(uint64_t thread, uint64_t address, const TensorSite& site, Block& tensor);
  void ForgetTensor(uint64_t address, const Block& tensor);
  void NoteSegment(Block& segment);
  Block* SegmentAt(uint64_t address);
  void FollowPass(uint64_t thread, const Staging& staging, Block& tensor);
  void NoteReleaseBy(uint64_t thread);
  [[gnu::noinline]] void EndPass();
  void NoteOutliving();
  std::vector<ExpandableSegment::Piece> PiecesOn(uint64_t device) const;
  void TransferTensors(Archive& a);

  // card_scene.cc
  std::vector<Holding> TensorsOn(uint64_t device) const;
  void DescribeFailure(uint64_t device, Scene& scene);

  Context context_;
  Process& process_;
  Cards& cards_;
  StackRoles roles_;
  Stages stages_;
  StepClock clock_;
  Pass pass_;
  std::map<StackId, uint64_t> most_outliving_;  // By the first stack of a pass.
  absl::flat_hash_map<uint64_t, Sizes> sizes_;  // By path.
  std::map<uint64_t, Device> devices_;
  std::pair<const uint64_t, Device>* last_device_ = nullptr;
  absl::flat_hash_map<StackId, TensorSite> sites_;
  // By resource and key.
  std::map<std::string, absl::flat_hash_map<uint64_t, Block>, std::less<>> blocks_;
  absl::flat_hash_map<uint64_t, Block> tensors_;
  absl::flat_hash_map<uint64_t, std::pair<std::shared_ptr<Virtual>, uint64_t>>
      handles_;  // With counts.
  absl::btree_map<uint64_t, Range> ranges_;
  absl::flat_hash_map<uint64_t, Block> contexts_;
};

}  // namespace gputrace
