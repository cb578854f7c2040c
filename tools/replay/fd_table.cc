#include "tools/replay/fd_table.h"

#include <algorithm>
#include <array>
#include <set>

#include "tools/ledger/less.h"
#include "tools/replay/bounds.h"
#include "tools/replay/holdings.h"
#include "trace_format/varint.h"

namespace gputrace {
namespace {

What WhatIs(uint64_t type) {
  // In the order of FdType.
  static constexpr std::array<What, 13> kNames = {
      "other fd", "file",     "folder",   "pipe",  "socket", "eventfd", "epoll fd",
      "timerfd",  "signalfd", kInotifyFd, "pidfd", "memfd",  "terminal"};
  return kNames[type < kNames.size() ? type : 0];
}

// In rising order.
std::vector<uint64_t> Listed(const format::FdListing& listing) {
  // More than any real table holds in one record; it bounds the work that a damaged one can cause.
  constexpr uint64_t kMaxFds = 1 << 20;
  std::string_view ranges = listing.ranges.bytes;
  std::vector<uint64_t> numbers;
  uint64_t next = 0;
  for (uint64_t gap = 0, size = 0;
       format::TakeVarint(ranges, gap) && format::TakeVarint(ranges, size);) {
    for (next += gap; size > 0 && numbers.size() < kMaxFds; --size) numbers.push_back(next++);
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

const FdTable::Fd* FdTable::Find(uint64_t fd) const {
  const auto found = fds_.find(fd);
  return found != fds_.end() ? &found->second : nullptr;
}

void FdTable::Insert(uint64_t number, Fd fd) {
  // The new use comes first, so that dup2 onto a twin does not let the segment go.
  context_.segments.Use(fd.segment, UseOf(fd));
  if (const auto replaced = fds_.find(number); replaced != fds_.end()) Erase(replaced);
  if (!untraced_.empty()) untraced_.erase(number);
  if (fd.segment) fd.what = context_.segments.WhatIs(fd.segment);
  ++(fd.inherited ? account_.inherited : account_.acquired);
  fd.tally = context_.TallyFor(account_, fd.stack, fd.what, fd.inherited, fd.name);
  account_.Change(fd.tally, context_.now, 1, 0);
  fds_.emplace(number, std::move(fd));
}

void FdTable::Erase(Fds::iterator at) {
  ++account_.released;
  account_.Change(at->second.tally, context_.now, -1, 0);
  context_.segments.EndUse(at->second.segment, UseOf(at->second));
  closed_at_[at->first] = context_.now;
  fds_.erase(at);
}

void FdTable::Inherit(const format::Inherit& record) {
  if (record.count > 1 &&
      record.count > Less(expected_.size() + kMostUnexplainedFds, fds_.size())) {
    context_.ledger.processes[context_.process].damaged_bytes += kRefusedRecordSize;
    return;
  }
  for (uint64_t i = 0; i < record.count; ++i) {
    Fd fd = {.what = WhatIs(record.traits),
             .name = std::string(record.name.text),
             .segment = {record.device, record.inode},
             .arrival = {context_.now}};
    if (const auto known = expected_.find(record.fd + i); known != expected_.end()) {
      const bool described = !record.name.text.empty();
      if (!described || known->second.segment == fd.segment) fd = known->second;
    }
    fd.inherited = true;
    Insert(record.fd + i, std::move(fd));
  }
}

void FdTable::Acquire(StackId stack, const format::Acquire& record) {
  if (!expected_.empty()) expected_.clear();
  Fd fd = {.what = WhatIs(record.traits),
           .name = std::string(record.name.text),
           .segment = {record.device, record.inode}};
  if (const Fd* original = record.source != 0 ? Find(record.source - 1) : nullptr) fd = *original;
  fd.stack = stack;
  fd.inherited = false;
  fd.arrival = {context_.now, 0,
                std::exchange(releases_before_next_, std::nullopt).value_or(account_.released)};
  if (fd.segment && record.source == 0 && !record.name.text.empty()) {
    context_.ledger.processes[context_.process].sent_segments = true;
  }
  Insert(record.key.value, std::move(fd));
}

void FdTable::Release(const format::Release& record) {
  for (const uint64_t number :
       NumbersIn(fds_, record.key.value, std::max<uint64_t>(record.size, 1)))
    Erase(fds_.find(number));
}

void FdTable::Reconcile(const format::FdListing& listing) {
  const Time began =
      context_.now - static_cast<Time>(std::min<uint64_t>(listing.duration, context_.now));
  const std::vector<uint64_t> listed = Listed(listing);
  for (const uint64_t number : NumbersIn(fds_)) {
    const auto at = fds_.find(number);
    if (at->second.arrival.time < began && !std::ranges::binary_search(listed, number)) Erase(at);
  }
  std::map<uint64_t, Untraced> untraced;
  for (const uint64_t number : listed) {
    const auto closed = closed_at_.find(number);
    // A release is stamped before the call, which may still have been under way.
    const bool just_closed =
        closed != closed_at_.end() && closed->second > began - 50 * kMillisecond;
    if (fds_.contains(number) || just_closed) continue;
    const auto known = untraced_.find(number);
    Untraced& entry = untraced[number] =
        known != untraced_.end() ? known->second : Untraced{.first_seen = context_.now};
    entry.confirmed = known != untraced_.end() || listing.at_failure != 0;
    if (const auto name = listed_names_.find(number); name != listed_names_.end()) {
      entry.name = name->second;
    }
  }
  untraced_ = std::move(untraced);
  listed_names_.clear();

  std::vector<Holding> confirmed;
  AddUntraced(confirmed);
  Process& process = context_.ledger.processes[context_.process];
  if (!confirmed.empty() && confirmed[0].amount.count > process.untraced_fds) {
    process.untraced_fds = confirmed[0].amount.count;
    process.untraced_example = confirmed[0].example;
  }
}

std::vector<Holding> FdTable::Holdings() const {
  HoldingSums sums;
  std::set<SegmentKey> counted;
  for (const auto& [number, fd] : InOrder(fds_)) {
    const bool first = fd.segment && counted.insert(fd.segment).second;
    const uint64_t bytes = first ? context_.segments.SizeOf(fd.segment) : 0;
    Holding& holding = sums.Add({.process = context_.process,
                                 .stack = fd.stack,
                                 .what = fd.what,
                                 .inherited = fd.inherited,
                                 .released = account_.tallies[fd.tally].released},
                                bytes, fd.name);
    holding.arrivals.push_back({fd.arrival.time, bytes, fd.arrival.releases_before});
  }
  return sums.Take();
}

void FdTable::AddUntraced(const Untraced& fd, std::vector<Holding>& holdings) const {
  if (holdings.empty() || !holdings.back().untraced)
    holdings.push_back({.process = context_.process, .what = "untraced fd", .untraced = true});
  Holding& holding = holdings.back();
  ++holding.amount.count;
  holding.arrivals.push_back({fd.first_seen});
  if (!fd.name.empty()) holding.example = fd.name;
}

void FdTable::AddUntraced(std::vector<Holding>& holdings) const {
  std::erase_if(holdings, [](const Holding& old) { return old.untraced; });
  for (const auto& [number, fd] : untraced_) {
    if (fd.confirmed) AddUntraced(fd, holdings);
  }
}

void FdTable::AddItems(std::vector<Item>& items) const {
  const std::string resource(format::kFd);
  for (const auto& [number, fd] : InOrder(fds_)) {
    items.push_back({resource, number, 0, fd.what,
                     fd.name.empty() ? context_.segments.NameOf(fd.segment) : fd.name, fd.stack,
                     fd.inherited, false, fd.arrival.time, bool(fd.segment)});
  }
  for (const auto& [number, fd] : untraced_) {
    if (fd.confirmed)
      items.push_back({resource, number, 0, "untraced fd", fd.name, 0, false, true, fd.first_seen});
  }
}

void FdTable::LetGo() {
  for (const auto& [number, fd] : InOrder(fds_)) context_.segments.EndUse(fd.segment, UseOf(fd));
  fds_.clear();
}

void FdTable::Transfer(Archive& a) {
  a.Each(fds_, [&](uint64_t& number, Fd& fd) {
    a(number, fd);
    a.Require(fd.tally < account_.tallies.size());
  });
  a(expected_, listed_names_);
  a.Each(untraced_, [&](uint64_t& number, Untraced& fd) {
    a(number, fd.name, Began(fd.first_seen), fd.confirmed);
  });
  a.Each(closed_at_, [&](uint64_t& number, Time& time) {
    a(number, time);
    a.RequireRecent(time);
  });
}

}  // namespace gputrace
