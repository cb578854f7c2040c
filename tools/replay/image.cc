#include "tools/replay/image.h"

#include <cerrno>

#include "tools/ledger/live_holdings.h"
#include "trace_format/gpu.h"
#include "trace_format/limited.h"

namespace gputrace {

Image::Image(const Context& context, const SocketOwners& sockets, Cards& cards)
    : context_(context),
      process_(context.ledger.processes[context.process]),
      sockets_(sockets),
      definitions_(context.ledger.stacks, process()),
      fds_(context),
      address_space_(context),
      handles_(context),
      heap_(context),
      gpu_(context, cards),
      episodes_(context, gpu_.roles()) {}

void Image::TearDown() {
  process().teardown = context_.now;
  for (auto& [resource, account] : process().accounts) account.follows_courses = false;
}

void Image::RestoreTurnover(Series turnover) {
  if (turnover.empty()) turnover.Add(context_.now, 0);
  releases_ = turnover.points().back().value;
  process().turnover = std::move(turnover);
}

void Image::Acquire(uint64_t tid, const format::Acquire& record) {
  CallInfo& call = definitions_.Call(record.call, record.key);
  const ResourceTable table = call.row->table;
  StackId stack = definitions_.Stack(record.stack);
  if (table == ResourceTable::kHeap) {
    // The sampler misses one in 3,000 of these.
    if (record.size / 8 >= process_.heap.interval && tid == process_.pid) rhythm_.Acquired(stack);
    episodes_.Worked(tid, stack);
    return heap_.Acquire(tid, stack, record);
  }
  if (record.further == 0) ++call.others;
  if (call.row->on_gpu()) {
    if (table == ResourceTable::kTensors) process_.last_gpu_work = context_.now;
    stack = gpu_.Acquire(tid, call, stack, record);
    return episodes_.Succeeded(
        {call.function, tid, stack, record.size, {}, table == ResourceTable::kTensors});
  }
  if (table == ResourceTable::kFds) {
    fds_.Acquire(stack, record);
    if (record.device != 0 && record.name.text.empty()) {
      episodes_.ReceivedSegment();
      if (tid == process_.pid) rhythm_.Acquired(stack);
    }
  } else if (table == ResourceTable::kMappings) {
    const bool of_fd = record.source != 0 && (record.traits & format::kMappingMoved) == 0;
    const FdTable::Fd* fd = of_fd ? fds_.Find(record.source - 1) : nullptr;
    address_space_.Map(tid, stack, record, fd != nullptr ? fd->name : "");
  } else if (table == ResourceTable::kLocks) {
    locks_.Lock(stack, record);
  } else if (table == ResourceTable::kHandles || table == ResourceTable::kLibraryHandles) {
    handles_.Acquire(call, stack, record);
  }
  episodes_.Succeeded({call.function, tid, stack, record.size, record.name.text});
}

void Image::Release(uint64_t tid, const format::Release& record) {
  CallInfo& call = definitions_.Call(record.call, record.key);
  const ResourceTable table = call.row->table;
  if (!process_.teardown) process_.turnover.Add(context_.now, ++releases_);
  if (table == ResourceTable::kHeap) return heap_.Release(tid, call.function, record);
  ++call.releases;
  if (call.row->on_gpu()) {
    gpu_.Release(tid, call, record);
  } else if (table == ResourceTable::kFds) {
    fds_.Release(record);
  } else if (table == ResourceTable::kMappings) {
    if (rhythm_.in_loader()) {
      const auto mapping = address_space_.mappings().find(record.key.value);
      if (mapping != address_space_.mappings().end() && mapping->second.segment.inode != 0)
        rhythm_.UnmappedSegment();
    }
    address_space_.Unmap(tid, record);
  } else if (table == ResourceTable::kLocks) {
    locks_.Unlock(record);
  } else if (table == ResourceTable::kHandles || table == ResourceTable::kLibraryHandles) {
    handles_.Release(call, record.stack != 0 ? definitions_.Stack(record.stack) : 0, record);
  }
}

// Returns false for a refusal that tells nothing, such as a look for a name that never existed.
bool Image::Classify(const format::Refuse& record, bool of_shm, Failure& failure) const {
  if (of_shm && (record.error == ENOENT || record.error == EEXIST)) {
    failure.shortage = Shortage::kShmName;
    failure.history = context_.segments.HistoryOf(record.device, failure.name);
    return record.error == EEXIST || failure.history.creator;
  }
  if (of_shm) {
    failure.shortage = Shortage::kShmSpace;
  } else if (record.error == EMFILE || record.error == ENFILE) {
    failure.shortage = Shortage::kFds;
  } else if (record.error == ENOMEM || record.error == EAGAIN ||
             (record.error == EPERM && failure.name.empty())) {
    failure.shortage = Shortage::kMemory;
  } else {
    const auto owner = sockets_.find(failure.name);
    if (owner == sockets_.end()) return false;
    failure.shortage = Shortage::kPeer;
    failure.history.creator = Act{owner->second.first};
  }
  return true;
}

void Image::Describe(Shortage shortage, Act act, uint64_t device, Scene& scene) {
  scene.limits = process().limits;
  scene.space = context_.segments.LastSpace(device != 0 ? device : process().shm_device);
  if (shortage == Shortage::kFds) {
    scene.holdings = fds_.Holdings();
    fds_.AddUntraced(scene.holdings);
  } else if (shortage == Shortage::kMemory) {
    scene.holdings = address_space_.Holdings();
    locks_.Describe(scene);
    scene.job_tasks = LiveTasks(context_.ledger, context_.process, context_.first_of_host);
    scene.joinable_threads =
        LiveHoldings(context_.ledger, context_.process, format::kJoinableThread);
  } else if (shortage == Shortage::kShmSpace) {
    rivals_ = context_.segments.RivalsOf(act, device);
    context_.segments.Describe(device, rivals_, scene);
  }
}

void Image::Refuse(uint64_t tid, const format::Refuse& record) {
  CallInfo& call = definitions_.Call(record.call);
  ++call.others;
  ++call.failures;
  if (record.key.value != 0) address_space_.Undo(tid, record.key.value);
  if (call.account != nullptr) handles_.Refused(record.key.value);
  Failure failure = {.process = context_.process,
                     .stack = definitions_.Stack(record.stack),
                     .call = call.function,
                     .error = static_cast<int>(record.error),
                     .size = record.size,
                     .name = std::string(record.name.text),
                     .thread = tid};
  using enum Resource::Errors;
  const Resource::Errors errors = call.row->errors;
  if (errors == kCuda || errors == kLibrary) return RefuseOnGpu(call, record, std::move(failure));
  const uint64_t device = errors == kErrnoOfFiles ? record.device : 0;
  // A resource with no table of its own has a limit of its own, whichever of these its calls say.
  const bool of_handles =
      call.row->table == ResourceTable::kHandles && call.row->sort != Resource::Sort::kThread &&
      (record.error == ENOSPC || record.error == ENOMEM || record.error == EAGAIN);
  if (of_handles) {
    failure.shortage = Shortage::kMemory;
    failure.resource = call.resource;
  } else if (!Classify(record, device != 0, failure)) {
    return;
  }
  const Shortage shortage = failure.shortage;
  const Act act = {failure.process, failure.stack};
  episodes_.Refused(std::move(failure),
                    [&](Scene& scene) { Describe(shortage, act, device, scene); });
}

std::shared_ptr<Scene> Image::Refuse(uint64_t tid, const format::DiskFull& record) {
  CallInfo& call = definitions_.Call(record.call);
  ++call.others;
  ++call.failures;
  bool described = false;
  episodes_.Refused({.shortage = Shortage::kDisk,
                     .process = context_.process,
                     .stack = definitions_.Stack(record.stack),
                     .call = call.function,
                     .error = static_cast<int>(record.error),
                     .size = record.size,
                     .name = std::string(record.name),
                     .thread = tid},
                    [&](Scene& scene) {
                      scene.disk = {record.device, std::string(record.mount),
                                    record.bytes,  record.used_bytes,
                                    record.inodes, record.free_inodes};
                      described = true;
                    });
  return described ? episodes_.LastScene(Shortage::kDisk) : nullptr;
}

void Image::RefuseOnGpu(const CallInfo& call, const format::Refuse& record, Failure failure) {
  const bool cuda = call.row->errors == Resource::Errors::kCuda;
  failure.shortage =
      cuda && record.error == format::kCudaOutOfMemory ? Shortage::kGpuMemory : Shortage::kApi;
  failure.resource = call.resource;
  failure.stack = gpu_.Refused(call, failure.stack, record.device);
  if (call.row->table == ResourceTable::kTensors) episodes_.Supersede(failure);
  episodes_.Refused(std::move(failure), [&](Scene& scene) {
    scene.limits = process().limits;
    gpu_.Describe(record.device, scene);
  });
}

void Image::Recover(uint64_t tid, const format::Recover& record) {
  episodes_.Succeeded({definitions_.Call(record.call).function, tid});
}

void Image::Observe(uint64_t tid, const format::Shm& record) {
  CallInfo& call = definitions_.Call(record.call);
  const StackId stack = definitions_.Stack(record.stack);
  context_.segments.Observe({context_.process, stack}, call.function, record);
  if (record.action == format::ShmAction::kSeen || record.action == format::ShmAction::kSizing)
    return;
  if (call.row->table == ResourceTable::kSegments) ++call.others;
  // Removing a name is no recovery from its being taken, until something is made in its place.
  if (record.action != format::ShmAction::kUnlinked) {
    episodes_.Succeeded({call.function, tid, stack, record.size, record.name.text});
  }
}

void Image::Observe(const format::ShmSpace& record) {
  if (record.device != format::kSystemVDevice) process().shm_device = record.device;
  context_.segments.Observe(process().host, record);
}

void Image::Observe(const format::Usage& record) {
  const Shortage shortage = record.address_space != 0 ? Shortage::kMemory : Shortage::kFds;
  Scene* scene = episodes_.CurrentScene(shortage);
  if (scene == nullptr || std::exchange(counted_scenes_[shortage], scene->time) == scene->time)
    return;
  scene->usage = record;
}

void Image::Observe(const format::Tasks& record) {
  process().tasks.emplace(record);
  Scene* scene = episodes_.CurrentScene(Shortage::kMemory);
  if (scene != nullptr && record.at_failure != 0 && !scene->tasks) scene->tasks = process().tasks;
}

void Image::Observe(const format::FdListing& listing) {
  fds_.Reconcile(listing);
  Scene* scene = episodes_.CurrentScene(Shortage::kFds);
  if (scene != nullptr && listing.at_failure != 0) fds_.AddUntraced(scene->holdings);
}

void Image::Observe(const format::ShmListing& listing, const std::vector<OutsideFiles>& outside) {
  Scene* scene = episodes_.CurrentScene(Shortage::kShmSpace);
  if (scene == nullptr || scene->outside || !scene->space ||
      scene->space->device != listing.device || listing.at_end != 0) {
    return;
  }
  scene->outside = outside;
  // The listing has measured what calls do not show. Otherwise the moment itself is the better
  // view.
  if (scene->unmeasured_segments ||
      TotalOf(scene->holdings).bytes > scene->space->bytes - scene->space->free_bytes) {
    context_.segments.Describe(listing.device, rivals_, *scene);
  }
}

std::vector<Item> Image::Items() const {
  std::vector<Item> items;
  fds_.AddItems(items);
  address_space_.AddItems(items);
  handles_.AddItems(items);
  heap_.AddItems(items);
  gpu_.AddItems(items);
  return items;
}

void Image::Finish(bool with_items, bool let_go) {
  if (with_items) {
    fds_.AddItems(process().items_at_end);
    address_space_.AddItems(process().items_at_end);
  }
  std::map<StackId, Promise> promises;
  for (const auto& [start, mapping] : address_space_.mappings()) {
    const auto promise = context_.segments.PromiseOf(mapping.segment);
    if (!promise) continue;
    const auto [known, added] = promises.try_emplace(promise->sized_by.stack, *promise);
    if (promise->past_free_space && !known->second.past_free_space) known->second = *promise;
  }
  for (auto& [stack, promise] : promises) process().promises_at_end.push_back(std::move(promise));
  gpu_.Finish();
  marks_.ThinAll();
  context_.AccountOf(format::kShm);
  for (auto& [resource, account] : process().accounts) account.Close();
  if (!let_go) return;
  fds_.LetGo();
  address_space_.LetGo();
}

void Image::Transfer(Archive& a) {
  bool with_nccl = uses_nccl();
  a(releases_, counted_scenes_, rivals_, definitions_, fds_, address_space_, handles_, heap_,
    locks_, marks_, gpu_, episodes_, with_nccl);
  if (with_nccl) a(nccl());
  a(rhythm_);
}

}  // namespace gputrace
