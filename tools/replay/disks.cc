#include "tools/replay/disks.h"

#include <algorithm>

#include "tools/ledger/less.h"

namespace gputrace {
namespace {

using format::FileAction;

// Beyond so many, a file that is closed stays in the sums, but its removal is not noticed. Large
// ones, which are what jobs remove to make room, have as many places again.
constexpr size_t kFilesFollowed = 1 << 14;
constexpr uint64_t kLargeFile = 16 << 20;
constexpr Time kMeasuringTime = kSecond;

// With its last slash.
std::string CommonFolder(std::string_view a, std::string_view b) {
  a = a.substr(0, std::ranges::mismatch(a, b).in1 - a.begin());
  return std::string(a.substr(0, a.rfind('/') + 1));
}

}  // namespace

Disks::GroupId Disks::GroupOf(const FileId& id, const File& file) const {
  return {id.first, ledger_.stacks.PathOf(file.stack)};
}

void Disks::Measure(const FileId& id, File& file, uint64_t allocated) {
  file.before = std::min(file.before, allocated);
  const auto group = groups_.find(GroupOf(id, file));
  const uint64_t earlier = std::exchange(file.written, allocated - file.before);
  if (group == groups_.end()) return;
  uint64_t& bytes = group->second.amount.bytes;
  bytes = Less(bytes, earlier) + file.written;
}

void Disks::Remove(const FileId& id) {
  const auto file = files_.extract(id);
  const auto group = groups_.find(GroupOf(id, file.mapped()));
  if (group == groups_.end()) return;
  Amount& amount = group->second.amount;
  amount = {Less(amount.count, 1), Less(amount.bytes, file.mapped().written)};
  if (amount.count == 0) groups_.erase(group);
}

void Disks::Observe(Act act, const format::DiskFile& record) {
  const FileId id = {record.device, record.inode};
  auto found = files_.find(id);
  if (record.action == FileAction::kOpened) {
    // An empty one is new, though its inode may not be.
    if (found != files_.end() && record.allocated == 0) Remove(id);
    const auto [entry, added] = files_.try_emplace(id, File{act.stack, record.allocated});
    entry->second.open = true;
    if (!added) return;
    const std::string_view name = record.name.text;
    Holding& group =
        groups_
            .try_emplace(GroupOf(id, entry->second), Holding{.process = act.process,
                                                             .stack = act.stack,
                                                             .what = "file",
                                                             .example = std::string(name)})
            .first->second;
    group.example = CommonFolder(group.example, name);
    ++group.amount.count;
    return;
  }
  if (found == files_.end()) return;
  File& file = found->second;
  Measure(id, file, record.allocated);
  if (record.action == FileAction::kMeasured) return;
  // One that is removed while it is open keeps its room until it is closed.
  if (record.action == FileAction::kRemoved ? !file.open : record.links == 0) return Remove(id);
  if (record.action != FileAction::kClosed) return;
  file.open = false;
  if (files_.size() > (file.written >= kLargeFile ? 2 : 1) * kFilesFollowed) files_.erase(found);
}

void Disks::Observe(const format::WrittenFile& record) {
  const auto found = files_.find({record.device, record.inode});
  if (found == files_.end()) return;
  Measure(found->first, found->second, record.allocated);
  if (scene_ != nullptr && now_ - scene_->time < kMeasuringTime) Describe(scene_);
}

void Disks::Describe(const std::shared_ptr<Scene>& scene) {
  scene_ = scene;
  scene->holdings.clear();
  for (const auto& [id, group] : groups_) {
    if (scene->disk && id.first == scene->disk->device) scene->holdings.push_back(group);
  }
  // As they would be after a fold, which numbers stacks anew.
  std::ranges::stable_sort(scene->holdings, {}, [](const Holding& holding) {
    return std::tie(holding.example, holding.amount.bytes, holding.amount.count);
  });
}

std::vector<ProcessId> Disks::Writers() const {
  std::vector<ProcessId> writers;
  for (const auto& [id, group] : groups_) writers.push_back(group.process);
  return writers;
}

void Disks::Transfer(Archive& a) {
  a.Keys(groups_, [&](GroupId id) {
    Holding group = a.loading() ? Holding() : groups_.at(id);
    a(id.first, group);
    if (a.Require(true)) groups_[{id.first, ledger_.stacks.PathOf(group.stack)}] = group;
  });
  a.Each(files_, [&](FileId& id, File& file) {
    a(id, StackRef(file.stack), file.before, file.written, file.open);
  });
  a(scene_);
}

}  // namespace gputrace
