#include "tools/fold/process_lives.h"

#include "tools/ledger/handle_names.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

constexpr uint64_t kNoMoment = 0;

bool IsLockedRange(uint64_t key) {
  return key != format::kLockOfEverything && key < format::kLockOfSegment;
}

}  // namespace

ProcessLives::ProcessLives(Survey& survey, uint32_t file, PlannedFile& plan, PlaceLives& place,
                           Life& own)
    : stacks_(survey.files[file].stacks),
      table_(survey.ledger.stacks),
      plan_(plan),
      place_(place),
      own_(own),
      inheritable_{plan.whole ? &place.keeper() : nullptr, &place.moment(Sight::kShm)},
      of_handles_{inheritable_.keeper, &place.moment(Sight::kHandles)},
      of_gpu_{inheritable_.keeper, &place.moment(Sight::kGpu)},
      of_heap_{inheritable_.keeper, &kNoMoment},
      roles_(table_),
      fds_(inheritable_, place.segments()),
      mappings_(inheritable_, place.segments()),
      locks_(of_handles_, place.segments()) {}

void ProcessLives::Take(const Position& at, const format::Call& record) {
  own_.Add(at, record);
  const std::string_view resource = record.resource;
  const Resource::Table gpu =
      ResourceNamed(resource).on_gpu() ? ResourceNamed(resource).table : Resource::Table::kNone;
  const Table table = gpu != Resource::Table::kNone                  ? Table::kGpu
                      : resource == format::kFd                      ? Table::kFds
                      : resource == format::kMapping                 ? Table::kMappings
                      : resource == format::kLockedMemory            ? Table::kLocks
                      : resource == format::kHeap                    ? Table::kHeap
                      : resource.empty() || resource == format::kShm ? Table::kNone
                                                                     : Table::kHandles;
  const auto number = resources_.try_emplace(std::string(resource), resources_.size()).first;
  calls_.try_emplace(record.id, Call{table, gpu, number->second});
}

ProcessLives::Call ProcessLives::CallOf(uint64_t id, format::Key key) const {
  const auto found = calls_.find(id);
  if (found != calls_.end()) return found->second;
  return {key.value < format::kSmallKeys ? Table::kFds : Table::kNone};
}

// The tensor that told which backward() an autograd thread works for is soon dropped.
std::optional<format::FoldedBackward> ProcessLives::BackwardFor(uint64_t id, bool makes_tensor) {
  const StackId stack = stacks_.Of(id);
  const StackId backward = roles_.backward();
  roles_.WithBackward(stack, makes_tensor);
  if (table_.stacks[stack].thread_start == 0) return std::nullopt;
  return format::FoldedBackward{stacks_.IdOf(backward)};
}

void ProcessLives::Take(const Position&, const format::FoldedBackward& record) {
  roles_.set_backward(stacks_.Of(record.stack));
}

void ProcessLives::Take(const Position& at, const format::Acquire& record) {
  const Call call = CallOf(record.call, record.key);
  if (call.table == Table::kGpu) {
    if (call.gpu == Resource::Table::kContexts) place_.NoteContext();
    const auto backward = BackwardFor(record.stack, call.gpu == Resource::Table::kTensors);
    Life* life = gpu_.Take(at, call.gpu, call.resource, record);
    if (life != nullptr && backward) life->Add(at.Beside(-1), *backward);
  } else if (call.table == Table::kFds) {
    fds_.Take(at, record);
  } else if (call.table == Table::kMappings) {
    const bool of_fd = record.source != 0 && (record.traits & format::kMappingMoved) == 0;
    const auto fd = of_fd ? fds_.fds().find(record.source - 1) : fds_.fds().end();
    mappings_.Take(at, record, fd != fds_.fds().end() ? fd->second.name : std::string_view());
  } else if (call.table == Table::kLocks && IsLockedRange(record.key.value)) {
    locks_.Take(at, {record.call, record.stack, record.key, 0, record.size}, {});
  } else if (call.table == Table::kLocks && record.key.value == format::kLockOfEverything) {
    handles_.Replace(at, call.resource, record);
  } else if (call.table != Table::kNone) {
    (call.table == Table::kHeap ? heap_ : handles_).Take(at, call.resource, record);
  }
}

void ProcessLives::Unlock(const Position& at, const Call& call, const format::Release& record) {
  const uint64_t key = record.key.value;
  if (key == format::kLockOfEverything)
    locks_.Take(at, format::Release{record.call, {0}, UINT64_MAX});
  if (!IsLockedRange(key)) {
    handles_.Release(at, call.resource, key, record.call);
  } else if (record.size != 0) {
    locks_.Take(at, record);
  }
}

// Destroying a handle as another type ends it too. The misuse itself is in the summary.
void ProcessLives::ReleaseHandle(const Position& at, const Call& call,
                                 const format::Release& record) {
  const uint64_t key = record.key.value;
  if (handles_.Release(at, call.resource, key, record.call)) return;
  if (stacks_.Of(record.stack) == 0 || key == 0) return;
  for (const auto& [name, resource] : resources_) {
    if (IsLibraryHandle(name) && handles_.Release(at, resource, key, 0)) return;
  }
}

void ProcessLives::Take(const Position& at, const format::Release& record) {
  const Call call = CallOf(record.call, record.key);
  switch (call.table) {
    case Table::kGpu:
      return gpu_.Take(at, call.gpu, call.resource, record);
    case Table::kFds:
      return fds_.Take(at, record);
    case Table::kMappings:
      return mappings_.Take(at, record);
    case Table::kLocks:
      return Unlock(at, call, record);
    case Table::kHeap:
      heap_.Release(at, call.resource, record.key.value, record.call);
      return;
    case Table::kHandles:
      return ReleaseHandle(at, call, record);
    case Table::kNone:
      return;
  }
}

void ProcessLives::Take(const Position& at, const format::Refuse& record) {
  if (record.key.value != 0) mappings_.Undo(at.tid, record.key.value);
  const Table table = CallOf(record.call, {}).table;
  const bool on_gpu = table == Table::kGpu || table == Table::kHandles;
  const auto space = on_gpu && record.device != 0 ? std::exchange(space_, {}) : std::nullopt;
  const auto [first, end] = plan_.refusals.equal_range(at.time);
  const auto kept = std::find_if(first, end, [&](const auto& refusal) {
    return refusal.second.error == 0 || refusal.second.error == static_cast<int>(record.error);
  });
  if (kept == end) return;

  const LifePtr life = NewLife(at.time);
  if (space) life->entries.push_back(*space);
  if (const auto backward = on_gpu ? BackwardFor(record.stack, false) : std::nullopt)
    life->Add(at.Beside(-2), *backward);
  life->Add(at.Beside(-1), kept->second.run);
  format::Refuse refusal = record;
  refusal.key = {};  // What it undid is gone.
  life->Add(at, refusal);
  Position next = at.Beside(1);
  for (const Entry& fact : kept->second.facts) {
    life->entries.emplace_back(next, fact.coded());
    next.repeatable = true;
  }
  place_.keeper().Keep(life);
  if (!on_gpu) place_.KeepNamed(record.device, record.name.text);
  plan_.refusals.erase(kept);
}

void ProcessLives::Take(const Position& at, const format::Limits& record) {
  if (limits_.latest() == nullptr) own_.Add(at, record);
  limits_.Add(NewLife(at, record), {}, place_.moment(Sight::kNothing));
}

void ProcessLives::Take(const Position& at, const format::Variable& record) {
  variables_[std::string(record.name)].Add(NewLife(at, record), {}, place_.moment(Sight::kNothing));
}

void ProcessLives::Take(const Position& at, const format::GpuPool& record) {
  pools_[{record.device, record.pool}].Add(NewLife(at, record), {}, place_.moment(Sight::kGpu));
}

void ProcessLives::Inherit(ForkPoint point, uint64_t time) {
  fds_.Expect(std::move(point.fds));
  mappings_.Inherit(point.mappings, time);
}

void ProcessLives::Finish(const Position& at, bool goes_on) {
  fds_.KeepHeld();
  mappings_.KeepHeld();
  locks_.KeepHeld();
  handles_.KeepHeld();
  heap_.KeepHeld();
  gpu_.KeepHeld();
  if (plan_.whole) {
    limits_.KeepIn(place_.keeper());
    for (auto& [name, values] : variables_) values.KeepIn(place_.keeper());
    for (auto& [pool, sizes] : pools_) sizes.KeepIn(place_.keeper());
    if (heap_level_) own_.entries.push_back(*heap_level_);
  }
  if (nccl_ != nullptr) {
    nccl_->Emit([&](uint64_t time, const auto& record) {
      own_.Add({time, last_of_nccl_.order, last_of_nccl_.file, 0, true}, record);
    });
  }
  if (!goes_on) {
    fds_.LetGo();
    return mappings_.LetGo();
  }
  mappings_.KeepUnfinished(at);
  handles_.KeepJustEnded();
  heap_.KeepJustEnded();
  if (space_) own_.entries.push_back(*space_);
}

}  // namespace gputrace
