#include "tools/fold/fd_lives.h"

#include <algorithm>

#include "tools/replay/fd_table.h"

namespace gputrace {

// Each gets a release of its own, since the record that closed it may be dropped.
void FdLives::Close(Fds::iterator fd, const Position& at, uint64_t call) {
  judge_.End(fd->second.life, at, format::Release{call, {fd->first}});
  segments_.EndUse(fd->second.segment);
  fds_.erase(fd);
}

void FdLives::Insert(const Position& at, uint64_t number, Fd fd) {
  const LifePtr segment = segments_.Use(fd.segment, at.time);
  if (fd.life == inherited_) {
    judge_.Keep(segment);
  } else {
    fd.life->needs = segment;
  }
  if (const auto replaced = fds_.find(number); replaced != fds_.end())
    Close(replaced, at.Beside(-1), 0);
  fds_[number] = std::move(fd);
}

void FdLives::Take(const Position& at, const format::Inherit& record) {
  if (inherited_ == nullptr) judge_.Keep(inherited_ = NewLife(at.time));
  inherited_->Add(at, record);
  for (uint64_t i = 0; i < std::min(record.count, FdTable::kMaxFds); ++i) {
    Fd fd = {nullptr,
             at.time,
             record.traits,
             std::string(record.name.text),
             {record.device, record.inode}};
    const auto known = expected_.find(record.fd + i);
    if (known != expected_.end() && (fd.name.empty() || known->second.segment == fd.segment))
      fd = known->second;
    fd.life = inherited_;
    Insert(at, record.fd + i, std::move(fd));
  }
}

// A duplicate is written as what it is a duplicate of, or saving and restoring stdout in a loop
// would make a chain that never ends.
void FdLives::Take(const Position& at, format::Acquire record) {
  if (!expected_.empty()) expected_.clear();
  if (const auto original = fds_.find(record.source - 1); original != fds_.end()) {
    record.traits = original->second.type;
    record.name = {original->second.name};
    record.device = original->second.segment.device;
    record.inode = original->second.segment.inode;
  }
  record.source = 0;
  Insert(at, record.key.value,
         {NewLife(at, record),
          at.time,
          record.traits,
          std::string(record.name.text),
          {record.device, record.inode}});
}

void FdLives::Take(const Position& at, const format::Release& record) {
  for (const uint64_t number :
       NumbersIn(fds_, record.key.value, std::max<uint64_t>(record.size, 1)))
    Close(fds_.find(number), at, record.call);
}

void FdLives::Take(const Position& at, const format::FdListing& listing) {
  const uint64_t began = at.time - std::min(at.time, listing.duration);
  const std::vector<uint64_t> listed = FdTable::Listed(listing);
  for (const uint64_t number : NumbersIn(fds_)) {
    const auto fd = fds_.find(number);
    if (fd->second.arrival < began && !std::ranges::binary_search(listed, number)) Close(fd, at, 0);
  }
}

void FdLives::KeepHeld() const {
  for (const auto& [number, fd] : InOrder(fds_)) judge_.Keep(fd.life);
}

void FdLives::LetGo() {
  for (const auto& [number, fd] : InOrder(fds_)) segments_.EndUse(fd.segment);
  fds_.clear();
}

}  // namespace gputrace
