// What the job has written on one host's disks and not removed, by the stack that opened each file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/replay/saved/ledger.h"

namespace gputrace {

class Disks {
 public:
  explicit Disks(Ledger& ledger, const Time& now) : ledger_(ledger), now_(now) {}

  void Observe(Act act, const format::DiskFile& record);
  void Observe(const format::WrittenFile& record);

  // The monitor measures open files just after a refusal, and the scene is then brought up to date.
  void Describe(const std::shared_ptr<Scene>& scene);

  // The processes that a fold must keep the names of.
  std::vector<ProcessId> Writers() const;

  void Transfer(Archive& a);

 private:
  using FileId = std::pair<uint64_t, uint64_t>;   // A device and an inode.
  using GroupId = std::pair<uint64_t, uint64_t>;  // A device and a stack's path.

  struct File {
    StackId stack = 0;
    uint64_t before = 0;  // Its bytes that were there when the job first opened it.
    uint64_t written = 0;
    bool open = false;
  };

  void Measure(const FileId& id, File& file, uint64_t allocated);
  void Remove(const FileId& id);
  GroupId GroupOf(const FileId& id, const File& file) const;

  Ledger& ledger_;
  const Time& now_;
  absl::flat_hash_map<FileId, File> files_;
  std::map<GroupId, Holding> groups_;
  std::shared_ptr<Scene> scene_;
};

}  // namespace gputrace
