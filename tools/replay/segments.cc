#include "tools/replay/segments.h"

#include <algorithm>

#include "tools/replay/holdings.h"

namespace gputrace {
namespace {

using format::ShmAction;

constexpr size_t kRetiredKept = 16384;
constexpr size_t kOutsideGroupsKept = 1024;

Account& ShmAccount(Process& process) {
  Account& account = process.accounts[std::string(format::kShm)];
  account.peak_by_bytes = true;
  return account;
}

// /dev/shm/psm_1a2b and /dev/shm/data/7.npy become /dev/shm/psm_* and /dev/shm/data/*.
std::string PatternOf(std::string_view path) {
  const size_t name = path.find('/', std::string_view("/dev/").size()) + 1;
  size_t end = path.find('/', name);
  if (end == std::string_view::npos) {
    const size_t digit = path.find_first_of("0123456789", name);
    if (digit == std::string_view::npos) return std::string(path);
    end = path.find_last_of("_-.", digit);
    if (end == std::string_view::npos || end < name) end = digit - 1;
  }
  return std::string(path.substr(0, end + 1)) + "*";
}

}  // namespace

// Pages written through a mapping make no call, so a mapped segment counts at its size until the
// monitor has looked.
uint64_t Segments::Segment::bytes() const {
  if (listed || promise == nullptr) return allocated;
  return std::max(allocated, format::AlignUp(size, promise->space.page()));
}

What Segments::Segment::what() const {
  if (name.starts_with("/dev/shm/torch_")) return kSharedTensor;
  return name.starts_with("/dev/shm/sem.") ? "named semaphore" : kSegment;
}

std::optional<SegmentUse> Segments::Segment::holder() const {
  for (const auto& [use, count] : uses) {
    if (!use.inherited) return use;
  }
  if (!uses.empty()) return uses.front().first;
  if (links == 0 || !history.creator) return std::nullopt;
  return SegmentUse{history.creator->process, history.creator->stack};
}

const Segments::Segment* Segments::Find(SegmentKey key) const {
  const auto found = key ? segments_.find(key) : segments_.end();
  return found != segments_.end() ? &found->second : nullptr;
}

Segments::Store& Segments::StoreOf(uint64_t device) {
  Store& store = stores_[device];
  if (store.result == nullptr) {
    store.index = ledger_.stores.size();
    store.result = &ledger_.stores.emplace_back(ShmStore{.device = device});
  }
  return store;
}

void Segments::Use(SegmentKey key, const SegmentUse& use) {
  if (!key) return;
  Segment& segment = segments_[key];
  const auto by_process = [&](const auto& entry) { return entry.first.process == use.process; };
  if (std::ranges::none_of(segment.uses, by_process)) {
    Process& process = ledger_.processes[use.process];
    // One that is only handed segments has not looked at their file system.
    if (process.shm_device == 0 && key.device != format::kSystemVDevice)
      process.shm_device = key.device;
    Account& account = ShmAccount(process);
    ++(use.inherited ? account.inherited : account.acquired);
  }
  const auto same =
      std::ranges::find(segment.uses, use, [](const auto& entry) { return entry.first; });
  if (same != segment.uses.end()) {
    ++same->second;
  } else {
    segment.uses.emplace_back(use, 1);
  }
  Settle(key, segment);
}

void Segments::EndUse(SegmentKey key, const SegmentUse& use) {
  if (Find(key) == nullptr) return;
  Segment& segment = segments_[key];
  const auto same =
      std::ranges::find(segment.uses, use, [](const auto& entry) { return entry.first; });
  if (same == segment.uses.end() || --same->second > 0) return;
  segment.uses.erase(same);
  const auto by_process = [&](const auto& entry) { return entry.first.process == use.process; };
  Account& account = ShmAccount(ledger_.processes[use.process]);
  if (!account.closed() && std::ranges::none_of(segment.uses, by_process)) ++account.released;
  Settle(key, segment);
}

void Segments::Name(SegmentKey key, Segment& segment, std::string name) {
  auto& names = StoreOf(key.device).names;
  if (const auto old = names.find(segment.name); old != names.end() && old->second == key.inode) {
    names.erase(old);
  }
  segment.name = std::move(name);
  if (!segment.name.empty()) names[segment.name] = key.inode;
}

void Segments::Observe(Act act, const std::string& call, const format::Shm& record) {
  const SegmentKey key = {record.device, record.inode};
  if (!key) return;
  sizings_.Observe(act, record);
  if (record.action == ShmAction::kSizing) return;
  Store& store = StoreOf(key.device);
  if (store.result->host.empty()) store.result->host = ledger_.processes[act.process].host;
  Segment& segment = segments_[key];
  // Another process's look at the links can be stamped after the unlink that it came before.
  const bool unlinked = segment.history.remover.has_value() && segment.links == 0;
  if (record.action == ShmAction::kUnlinked) {
    segment.links = record.links - std::min<uint64_t>(record.links, 1);
    segment.history.remover = act.process;
    segment.history.removed = now_;
  } else if (!unlinked || record.action == ShmAction::kLinked ||
             record.action == ShmAction::kCreated) {
    segment.links = record.links;
    segment.history.remover.reset();
  }
  if (record.action == ShmAction::kCreated && (!segment.history.creator || segment.retired)) {
    segment.history.creator = act;
    ++store.result->created;
  }
  // Of several links, the one being removed is the name least worth keeping.
  const bool other_link = record.action == ShmAction::kUnlinked && segment.links > 0;
  if (!record.name.text.empty() && !other_link) Name(key, segment, std::string(record.name.text));
  segment.size = record.size;
  segment.allocated = record.allocated;
  segment.measured = record.action != ShmAction::kCreated || record.size != 0;
  segment.listed = false;
  if (record.action == ShmAction::kSized && record.allocated >= record.size)
    segment.promise.reset();
  Settle(key, segment);
  if (record.action == ShmAction::kSized && record.allocated < record.size) {
    NotePromise(act, call, key, segment);
  }
}

void Segments::NotePromise(Act act, const std::string& call, SegmentKey key, Segment& segment) {
  const Store& store = StoreOf(key.device);
  const uint64_t job_size = std::exchange(job_size_given_, std::nullopt).value_or(store.job_size);
  if (!store.space) return;
  const format::ShmSpace& space = *store.space;
  const bool past = space.bytes != 0 &&
                    (segment.size - segment.allocated > space.free_bytes || job_size > space.bytes);
  segment.promise = std::make_shared<Promise>(
      Promise{act, call, segment.name, now_, segment.size, job_size, space, past});
  Settle(key, segment);
}

void Segments::Rename(ProcessId process, const format::ShmRename& record) {
  const std::string from(record.from);
  const std::string to(record.to);
  if (from == to) return;
  auto& names = StoreOf(record.device).names;
  std::vector<std::pair<uint64_t, std::string>> moves;
  for (auto at = names.lower_bound(from); at != names.end() && at->first.starts_with(from); ++at) {
    const std::string rest = at->first.substr(from.size());
    if (rest.empty() || rest.starts_with('/')) moves.emplace_back(at->second, to + rest);
  }
  if (const auto replaced = names.find(to); replaced != names.end()) {
    const SegmentKey key = {record.device, replaced->second};
    Segment& segment = segments_[key];
    segment.links -= std::min<uint64_t>(segment.links, 1);
    segment.history.remover = process;
    Settle(key, segment);
  }
  for (auto& [inode, name] : moves) {
    Name({record.device, inode}, segments_[{record.device, inode}], std::move(name));
  }
}

void Segments::Observe(const std::string& host, const format::ShmSpace& space) {
  Store& store = StoreOf(space.device);
  const Amount used = {space.inodes - space.free_inodes, space.bytes - space.free_bytes};
  if (!store.space && store.job.count == 0) store.used_before_job = used;
  store.space = space;
  store.result->host = host;
  auto& fullest = store.result->fullest;
  if (!fullest || space.free_bytes <= fullest->free_bytes) fullest = space;
  if (space.bytes != 0 && space.free_bytes == 0) store.result->last_full = now_;
}

void Segments::List(const format::ShmFile& file) {
  Store& store = StoreOf(file.device);
  const SegmentKey key = {file.device, file.inode};
  const Segment* known = Find(key);
  if (known != nullptr && known->history.creator) {
    Segment& segment = segments_[key];
    store.listed.insert(file.inode);
    segment.size = file.size;
    segment.allocated = file.allocated;
    segment.measured = segment.listed = true;
    Settle(key, segment);
    return;
  }
  std::pair<std::string, uint64_t> group = {PatternOf(file.name.text), file.uid};
  if (store.outside.size() >= kOutsideGroupsKept && !store.outside.contains(group)) {
    group.first = "/dev/shm/*";
  }
  ++store.outside[group].count;
  store.outside[group].bytes += file.allocated;
}

std::vector<OutsideFiles> Segments::EndListing(const format::ShmListing& listing) {
  Store& store = StoreOf(listing.device);
  // While the job runs, a name may simply be newer than the listing.
  if (listing.at_end != 0 && listing.complete != 0) {
    store.result->left_verified = true;
    for (auto& [key, segment] : segments_) {
      if (key.device == listing.device) segment.missing = !store.listed.contains(key.inode);
    }
  }
  std::vector<OutsideFiles> outside;
  for (const auto& [group, amount] : store.outside)
    outside.push_back({group.first, group.second, amount});
  store.listed.clear();
  store.outside.clear();
  return outside;
}

void Segments::Count(SegmentKey key, Segment& segment) {
  Store& store = StoreOf(key.device);
  const bool counts = segment.alive() && segment.history.creator;
  const Amount counted = counts ? Amount{1, segment.bytes()} : Amount{};
  store.job.count += counted.count - segment.counted.count;
  store.job.bytes += counted.bytes - segment.counted.bytes;
  store.job_size += (counts ? segment.size : 0) - segment.counted_size;
  segment.counted = counted;
  segment.counted_size = counts ? segment.size : 0;
  Amount& peak = store.result->job_peak;
  peak = {std::max(peak.count, store.job.count), std::max(peak.bytes, store.job.bytes)};
}

void Segments::Settle(SegmentKey key, Segment& segment) {
  Count(key, segment);
  Recharge(segment);
  if (segment.alive()) {
    segment.retired = false;
  } else if (!segment.retired) {
    Retire(key, segment);
  }
}

void Segments::Recharge(Segment& segment) {
  Charge charge;
  if (const auto holder = segment.holder()) {
    Account& account = ShmAccount(ledger_.processes[holder->process]);
    if (!account.closed()) {
      charge = {&account,
                account.TallyFor(ledger_.stacks.PathOf(holder->stack), holder->stack,
                                 segment.what(), holder->inherited, segment.name),
                segment.bytes(), holder->process};
    }
  }
  const Charge old = std::exchange(segment.charge, charge);
  if (old.account != nullptr && old.account == charge.account && old.tally == charge.tally) {
    return old.account->Change(old.tally, now_, 0, charge.bytes - old.bytes);
  }
  if (old.account != nullptr) old.account->Change(old.tally, now_, -1, -old.bytes);
  if (charge.account != nullptr) charge.account->Change(charge.tally, now_, 1, charge.bytes);
}

void Segments::Retire(SegmentKey key, Segment& segment) {
  segment.retired = true;
  retired_.push_back(key);
  if (retired_.size() <= kRetiredKept) return;
  const auto oldest = segments_.find(retired_.front());
  retired_.pop_front();
  if (oldest == segments_.end() || !oldest->second.retired || oldest->first == key) return;
  Name(oldest->first, oldest->second, "");
  segments_.erase(oldest);
}

What Segments::WhatIs(SegmentKey key) const { return Find(key) ? Find(key)->what() : kSegment; }
uint64_t Segments::SizeOf(SegmentKey key) const { return Find(key) ? Find(key)->size : 0; }
std::string Segments::NameOf(SegmentKey key) const { return Find(key) ? Find(key)->name : ""; }

std::optional<Promise> Segments::PromiseOf(SegmentKey key) const {
  const Segment* segment = Find(key);
  if (segment == nullptr || segment->promise == nullptr) return std::nullopt;
  return *segment->promise;
}

NameHistory Segments::HistoryOf(uint64_t device, const std::string& name) const {
  const auto store = stores_.find(device);
  if (store == stores_.end()) return {};
  const auto named = store->second.names.find(name);
  const Segment* segment =
      named == store->second.names.end() ? nullptr : Find({device, named->second});
  if (segment == nullptr) return {};
  NameHistory history = segment->history;
  history.bytes = segment->size;
  return history;
}

std::optional<format::ShmSpace> Segments::LastSpace(uint64_t device) const {
  const auto store = stores_.find(device);
  return store != stores_.end() ? store->second.space : std::nullopt;
}

std::vector<Holding> Segments::Holdings(uint64_t device, bool named_only,
                                        const std::vector<Sizing>& except) const {
  HoldingSums sums;
  for (const auto& [key, segment] : segments_) {
    const auto holder = segment.holder();
    if (key.device != device || !holder || !segment.history.creator) continue;
    if (std::ranges::count(except, key.inode, &Sizing::inode) != 0) continue;
    if (named_only && (segment.links == 0 || segment.missing)) continue;
    const Act act = named_only ? *segment.history.creator : Act{holder->process, holder->stack};
    Holding& holding = sums.Add({.process = act.process,
                                 .stack = act.stack,
                                 .what = segment.what(),
                                 .inherited = !named_only && holder->inherited,
                                 .name_only = named_only || segment.uses.empty(),
                                 .creator = segment.history.creator},
                                segment.size, segment.name);
    holding.amount.bytes += segment.bytes() - segment.size;
  }
  return sums.Take();
}

void Segments::Describe(uint64_t device, const std::vector<Sizing>& rivals, Scene& scene) const {
  scene.holdings = Holdings(device, false, rivals);
  HoldingSums in_flight;
  for (const Sizing& rival : rivals) {
    const SegmentKey key = {device, rival.inode};
    const Segment* segment = Find(key);
    in_flight.Add(
        {.process = rival.act.process, .stack = rival.act.stack, .what = kRequestInFlight},
        std::max(rival.wanted, segment != nullptr ? segment->bytes() : 0), NameOf(key));
  }
  scene.in_flight = in_flight.Take();
  scene.unmeasured_segments = std::ranges::any_of(segments_, [&](const auto& entry) {
    const Segment& segment = entry.second;
    return entry.first.device == device && segment.counted.count != 0 && !segment.measured;
  });
  if (const auto store = stores_.find(device); store != stores_.end()) {
    scene.used_before_job = store->second.used_before_job;
  }
}

// Another container of the host may have a checkpoint of its own for the same store.
void Segments::Restore(const format::FoldedStore& record) {
  ShmStore& store = *StoreOf(record.device).result;
  store.created = std::max(store.created, record.created);
  store.job_peak = {std::max(store.job_peak.count, record.peak),
                    std::max(store.job_peak.bytes, record.peak_bytes)};
}

void Segments::ForgetPeaks() {
  // The accounts of the processes that have ended are about to be erased.
  for (auto& [key, segment] : segments_) {
    if (segment.charge.account != nullptr && segment.charge.account->closed()) segment.charge = {};
  }
  for (auto& [device, store] : stores_) {
    store.result->created = 0;
    store.result->job_peak = store.job;
    store.result->fullest = store.space;
  }
}

void Segments::Finish(bool with_items) {
  for (auto& [device, store] : stores_) store.result->left = Holdings(device, true);
  if (!with_items) return;
  for (const auto& [key, segment] : segments_) {
    if (const auto holder = segment.holder(); holder && !segment.missing) {
      ledger_.processes[holder->process].items_at_end.push_back(
          {std::string(format::kShm), key.inode, segment.size, segment.what(), segment.name,
           holder->stack, holder->inherited});
    }
  }
}

std::vector<ProcessId> Segments::CreatorsOfLiving() const {
  std::vector<ProcessId> creators;
  for (const auto& [key, segment] : segments_) {
    if (segment.alive() && segment.history.creator)
      creators.push_back(segment.history.creator->process);
  }
  return creators;
}

void Segments::ForgetDead(size_t most, const std::vector<bool>& dropped) {
  std::deque<SegmentKey> kept;
  for (auto key = retired_.rbegin(); key != retired_.rend(); ++key) {
    const auto found = segments_.find(*key);
    if (found == segments_.end() || !found->second.retired) continue;
    const std::optional<Act>& creator = found->second.history.creator;
    if (kept.size() < most && !(creator && dropped[creator->process])) {
      kept.push_front(*key);
      continue;
    }
    Name(*key, found->second, "");
    segments_.erase(found);
  }
  retired_ = std::move(kept);
}

void Segments::TransferSegment(Archive& a, SegmentKey key, Segment& segment) {
  auto& names = StoreOf(key.device).names;
  const auto name = names.find(segment.name);
  bool named = name != names.end() && name->second == key.inode;
  a(segment.name, named, segment.size, segment.allocated, segment.links, segment.measured,
    segment.listed, segment.missing, segment.history, segment.uses, segment.promise,
    segment.retired);
  if (named) names[segment.name] = key.inode;
  std::optional<Charge> charge;
  if (!a.loading() && segment.charge.account != nullptr && !segment.charge.account->closed())
    charge = segment.charge;
  a.Each(charge, [&](Charge& saved) {
    a(ProcessRef(saved.process), saved.bytes);
    if (!a.Require(true)) return;
    saved.account = &ShmAccount(ledger_.processes[saved.process]);
    a(Below(saved.tally, saved.account->tallies.size()));
  });
  // Another container's checkpoint may have charged it too.
  if (a.loading() && charge) {
    const Charge old = std::exchange(segment.charge, *charge);
    if (old.account != nullptr) old.account->Change(old.tally, now_, -1, -old.bytes);
  }
  Count(key, segment);
}

void Segments::Transfer(Archive& a) {
  const auto transfer_store = [&](uint64_t& device) {
    a(device);
    Store& store = StoreOf(device);
    ShmStore& result = *store.result;
    a(result.host, result.fullest, result.last_full, Greatest(result.job_peak.count),
      Greatest(result.job_peak.bytes), Summed(result.created), result.left_verified, store.space,
      store.used_before_job, store.listed, store.outside);
  };
  a.Keys(stores_, transfer_store, [](const auto& entry) { return entry.second.index; });
  a.Keys(segments_, [&](SegmentKey& key) {
    a(key);
    if (a.Require(bool(key))) TransferSegment(a, key, segments_[key]);
  });
  a(retired_, sizings_);
}

}  // namespace gputrace
