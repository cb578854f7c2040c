#include "tools/fold/segment_lives.h"

#include <algorithm>
#include <span>

namespace gputrace {
namespace {

using format::ShmAction;

constexpr size_t kDeathsRemembered = 16384;  // As many as a replay remembers.

}  // namespace

SegmentLives::Segment& SegmentLives::Find(SegmentKey key, uint64_t time) {
  Segment& segment = segments_[key];
  if (segment.life == nullptr) segment.life = NewLife(time);
  return segment;
}

LifePtr SegmentLives::Use(SegmentKey key, uint64_t time) {
  if (!key) return nullptr;
  Segment& segment = Find(key, time);
  ++segment.uses;
  Settle(key, segment);
  return segment.life;
}

void SegmentLives::EndUse(SegmentKey key) {
  const auto found = key ? segments_.find(key) : segments_.end();
  if (found == segments_.end() || found->second.uses == 0) return;
  --found->second.uses;
  Settle(key, found->second);
}

void SegmentLives::Name(SegmentKey key, Segment& segment, std::string name) {
  const auto old = names_.find({key.device, segment.name});
  if (old != names_.end() && old->second == key.inode) names_.erase(old);
  segment.name = std::move(name);
  if (!segment.name.empty()) names_[{key.device, segment.name}] = key.inode;
}

// A segment that is opened or resized for weeks keeps the first and the last of each, and those
// that a moment saw. The entries from `from` on belong to `record`.
void SegmentLives::Supersede(Segment& segment, const format::Shm& record, uint64_t time,
                             size_t from) const {
  if (record.action != ShmAction::kSeen && record.action != ShmAction::kOpened &&
      record.action != ShmAction::kSized) {
    return;
  }
  const auto [known, added] = segment.looks.try_emplace(record.action);
  Look look = {.time = time, .name = std::string(record.name.text), .first = added};
  for (const Entry& entry : std::span(segment.life->entries).subspan(from))
    look.orders.push_back(entry.at.order);
  const Look old = std::exchange(known->second, look);
  if (old.first || old.time <= any_moment_ || (!old.name.empty() && look.name.empty())) return;
  for (const uint64_t order : old.orders) {
    if (std::ranges::find(look.orders, order) == look.orders.end()) segment.life->Remove(order);
  }
}

// Ends the process's call at `at`. If its start is kept, so must its end be. A call that failed may
// matter to a refusal that is yet to be recorded, so it stays until the next one fails.
bool SegmentLives::KeepsSizing(Segment& segment, const Position& at, bool failed) const {
  const auto found = std::ranges::find(segment.sizings, at.file, &Position::file);
  if (found == segment.sizings.end()) return false;
  const Position start = *found;
  segment.sizings.erase(found);
  if (!failed) {
    if (start.time > any_moment_) segment.life->Remove(start.order);
    return start.time <= any_moment_;
  }
  const auto old = std::exchange(segment.failed_sizing, std::pair(start, at));
  if (old && old->first.time > any_moment_) {
    segment.life->Remove(old->first.order);
    segment.life->Remove(old->second.order);
  }
  return true;
}

void SegmentLives::Take(const Position& at, const format::Shm& record, const LifePtr& space) {
  const SegmentKey key = {record.device, record.inode};
  const auto job_size = std::exchange(job_size_given_, std::nullopt);
  if (!key) return;
  Segment& segment = Find(key, at.time);
  if (record.action == ShmAction::kSizing) {
    segment.sizings.push_back(at);
    return segment.life->Add(at, record);
  }
  if (record.action == ShmAction::kCreated && segment.created && segment.death != 0) {
    Name(key, segment, "");
    segment = {NewLife(at.time)};  // Another, under the same number.
  }
  if (record.action == ShmAction::kUnlinked) {
    segment.links = record.links - std::min<uint64_t>(record.links, 1);
    segment.unlinked = segment.links == 0;
  } else if (!segment.unlinked || record.action == ShmAction::kLinked ||
             record.action == ShmAction::kCreated) {
    segment.links = record.links;
    segment.unlinked = false;
  }
  segment.created |= record.action == ShmAction::kCreated;
  const bool other_link = record.action == ShmAction::kUnlinked && segment.links > 0;
  if (!record.name.text.empty() && !other_link) Name(key, segment, std::string(record.name.text));
  segment.size = record.size;
  Settle(key, segment);

  const size_t from = segment.life->entries.size();
  if (record.action == ShmAction::kSized && record.allocated < record.size && space != nullptr) {
    segment.life->entries.emplace_back(at.Beside(-2), space->entries[0].coded());
    segment.life->Add(at.Beside(-1),
                      format::FoldedPromise{job_size.value_or(job_sizes_[key.device])});
  }
  segment.life->Add(at, record);
  const bool ends_call = record.action == ShmAction::kSized || record.action == ShmAction::kSeen;
  const bool needed = ends_call && KeepsSizing(segment, at, record.action == ShmAction::kSeen);
  if (!needed) Supersede(segment, record, at.time, from);
}

void SegmentLives::Take(const Position& at, const format::ShmRename& record) {
  const std::string from(record.from);
  const std::string to(record.to);
  if (from == to) return;
  std::vector<std::pair<uint64_t, std::string>> moves;
  for (auto name = names_.lower_bound({record.device, from});
       name != names_.end() && name->first.first == record.device &&
       name->first.second.starts_with(from);
       ++name) {
    const std::string rest = name->first.second.substr(from.size());
    if (rest.empty() || rest.starts_with('/')) moves.emplace_back(name->second, to + rest);
  }
  if (const auto replaced = names_.find({record.device, to}); replaced != names_.end()) {
    const SegmentKey key = {record.device, replaced->second};
    Segment& segment = Find(key, at.time);
    segment.links -= std::min<uint64_t>(segment.links, 1);
    segment.unlinked = segment.links == 0;
    segment.life->Add(at, record);
    Settle(key, segment);
  }
  for (auto& [inode, name] : moves) {
    Segment& segment = Find({record.device, inode}, at.time);
    Name({record.device, inode}, segment, std::move(name));
    segment.life->Add(at, record);
  }
}

void SegmentLives::Settle(SegmentKey key, Segment& segment) {
  const bool alive = segment.links > 0 || segment.uses > 0;
  const uint64_t size = alive && segment.created ? segment.size : 0;
  job_sizes_[key.device] += size - std::exchange(segment.counted_size, size);
  if (alive) segment.death = 0;
  if (alive || segment.death != 0) return;
  judge_.Weigh(segment.life);
  deaths_.emplace_back(key, segment.death = ++last_death_);
  if (deaths_.size() <= kDeathsRemembered) return;
  const auto oldest = segments_.find(deaths_.front().first);
  if (oldest != segments_.end() && oldest->second.death == deaths_.front().second) {
    Name(oldest->first, oldest->second, "");
    segments_.erase(oldest);
  }
  deaths_.pop_front();
}

LifePtr SegmentLives::Named(uint64_t device, std::string_view name) const {
  const auto named = names_.find({device, std::string(name)});
  const auto found =
      named != names_.end() ? segments_.find(SegmentKey{device, named->second}) : segments_.end();
  return found != segments_.end() ? found->second.life : nullptr;
}

void SegmentLives::KeepLiving() {
  for (const auto& [key, segment] : segments_) {
    if (segment.death == 0) judge_.Keep(segment.life);
  }
}

std::vector<LifePtr> SegmentLives::Dead(size_t most) const {
  std::vector<LifePtr> dead;
  for (auto death = deaths_.rbegin(); death != deaths_.rend() && dead.size() < most; ++death) {
    const auto found = segments_.find(death->first);
    if (found != segments_.end() && found->second.death == death->second)
      dead.push_back(found->second.life);
  }
  return dead;
}

}  // namespace gputrace
