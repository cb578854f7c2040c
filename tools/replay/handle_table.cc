#include "tools/replay/handle_table.h"

#include "tools/ledger/handle_names.h"

namespace gputrace {
namespace {

constexpr int kDestroyedBits = 12;

What WhatOf(const Tally& tally, std::string_view resource) {
  return tally.what.empty() ? resource : tally.what;
}

}  // namespace

Account& HandleTable::AccountOf(CallInfo& call) const {
  if (call.account == nullptr) call.account = &context_.AccountOf(call.resource);
  return *call.account;
}

HandleTable::Destroyed& HandleTable::LastAt(uint64_t key) {
  if (destroyed_.empty()) destroyed_.resize(size_t{1} << kDestroyedBits);
  return destroyed_[key * 0x9e3779b97f4a7c15 >> (64 - kDestroyedBits)];
}

void HandleTable::Drop(Handles::iterator handle) {
  Account& account = *handle->first.first;
  ++account.released;
  account.Change(handle->second.tally, context_.now, -1, -handle->second.size);
  handles_.erase(handle);
}

void HandleTable::Acquire(CallInfo& call, StackId stack, const format::Acquire& record) {
  Account& account = AccountOf(call);
  const auto key = std::pair(&account, record.key.value);
  if (const auto replaced = handles_.find(key); replaced != handles_.end()) Drop(replaced);
  const What what = HandleName(call.resource, record.traits);
  const Handle handle = {context_.TallyFor(account, stack, what, false, {}), stack, record.size,
                         context_.now};
  ++account.acquired;
  account.Change(handle.tally, context_.now, 1, handle.size);
  handles_.emplace(key, handle);
}

void HandleTable::Release(CallInfo& call, StackId stack, const format::Release& record) {
  const uint64_t key = record.key.value;
  const auto found = handles_.find(std::pair(&AccountOf(call), key));
  if (found == handles_.end()) return ReleaseUnheld(call, stack, key);
  if (call.row->table == ResourceTable::kLibraryHandles)
    LastAt(key) = {key, call.account, found->second.tally, false, context_.now};
  Drop(found);
}

void HandleTable::Refused(uint64_t key) {
  if (key != 0 && LastAt(key).key == key) LastAt(key).refused = true;
}

void HandleTable::ReleaseUnheld(const CallInfo& call, StackId stack, uint64_t key) {
  if (stack == 0 || key == 0) return;
  Misuse misuse = {.call = call.function, .resource = call.resource, .stack = stack, .key = key};
  Destroyed& last = LastAt(key);
  for (auto& [resource, account] : context_.ledger.processes[context_.process].accounts) {
    if (!IsLibraryHandle(resource)) continue;
    const auto live = handles_.find(std::pair(&account, key));
    if (live != handles_.end()) {
      const Tally& tally = account.tallies[live->second.tally];
      misuse.kind = Misuse::Kind::kOtherType;
      misuse.what = WhatOf(tally, resource);
      misuse.creator = tally.stack;
      last = {key, &account, live->second.tally, false, context_.now};
      Drop(live);
      if (StandsFor(resource, call.resource)) return;
      break;
    }
    if (last.key == key && last.account == &account) {
      misuse.kind = Misuse::Kind::kDestroyedBefore;
      misuse.what = WhatOf(account.tallies[last.tally], resource);
      misuse.creator = account.tallies[last.tally].stack;
      misuse.destroyed = last.time;
    }
  }
  if (last.key == key && std::exchange(last.refused, false)) return;
  Note(std::move(misuse));
}

void HandleTable::Note(Misuse misuse) {
  std::vector<Misuse>& all = context_.ledger.processes[context_.process].misuses;
  if (all.empty()) misuses_.clear();  // A report on a stretch of time forgets the earlier ones.
  const auto [entry, added] =
      misuses_.try_emplace({misuse.call, context_.ledger.stacks.PathOf(misuse.stack)}, all.size());
  if (added) {
    misuse.time = context_.now;
    all.push_back(std::move(misuse));
  } else {
    ++all[entry->second].repeats;
  }
  all[entry->second].last_time = context_.now;
}

void HandleTable::AddItems(std::vector<Item>& items) const {
  for (const auto& [key, handle] : handles_)
    items.push_back(context_.ItemOf(*key.first, handle.tally, key.second, handle));
}

void HandleTable::Transfer(Archive& a) {
  a.Each(handles_, [&](std::pair<Account*, uint64_t>& key, Handle& handle) {
    context_.Transfer(a, key.first, handle.tally);
    a(key.second, StackRef(handle.stack), handle.size, Began(handle.since));
    a.Require(key.first != nullptr);
  });
  std::vector<Destroyed> lately;
  std::ranges::copy_if(destroyed_, std::back_inserter(lately), &Destroyed::account);
  a.Each(lately, [&](Destroyed& handle) {
    context_.Transfer(a, handle.account, handle.tally);
    a(handle.key, handle.refused, handle.time);
    a.RequireRecent(handle.time);
  });
  if (!a.loading()) return;
  for (const Destroyed& handle : lately) LastAt(handle.key) = handle;
  for (Misuse& misuse : std::exchange(context_.ledger.processes[context_.process].misuses, {}))
    Restore(std::move(misuse));
}

}  // namespace gputrace
