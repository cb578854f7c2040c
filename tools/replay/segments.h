// The shared-memory segments of one host, followed across every process that touches them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "tools/ledger/ledger.h"
#include "tools/replay/sizings.h"

namespace gputrace {

struct SegmentKey {
  uint64_t device = 0;
  uint64_t inode = 0;

  void Transfer(Archive& a) { a(device, inode); }
  explicit operator bool() const { return device != 0; }
  auto operator<=>(const SegmentKey&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const SegmentKey& key) {
    return Hash::combine(std::move(hash), key.device, key.inode);
  }
};

// An fd or a mapping on a segment.
struct SegmentUse {
  void Transfer(Archive& a) { a(ProcessRef(process), StackRef(stack), inherited, mapped); }

  ProcessId process = 0;
  StackId stack = 0;
  bool inherited = false;
  bool mapped = false;
  bool operator==(const SegmentUse&) const = default;
};

// A segment lives while it has a name, an fd or a mapping. It is charged to one holder, so that it
// is never counted twice: whoever has used it longest without inheriting it, or else its creator.
class Segments {
 public:
  Segments(Ledger& ledger, const Time& now) : ledger_(ledger), now_(now) {}

  void Use(SegmentKey key, const SegmentUse& use);
  void EndUse(SegmentKey key, const SegmentUse& use);

  void Observe(Act act, const std::string& call, const format::Shm& record);
  void Rename(ProcessId process, const format::ShmRename& record);
  void Observe(const std::string& host, const format::ShmSpace& space);

  // The monitor's listings. Ending one returns the files that no traced process made.
  void List(const format::ShmFile& file);
  std::vector<OutsideFiles> EndListing(const format::ShmListing& listing);

  What WhatIs(SegmentKey key) const;
  uint64_t SizeOf(SegmentKey key) const;
  std::string NameOf(SegmentKey key) const;
  std::optional<Promise> PromiseOf(SegmentKey key) const;
  NameHistory HistoryOf(uint64_t device, const std::string& name) const;
  std::optional<format::ShmSpace> LastSpace(uint64_t device) const;

  std::vector<Sizing> RivalsOf(Act act, uint64_t device) const {
    return sizings_.RivalsOf(act, device);
  }

  // Fills in who holds the job's segments on `device`, and how full it is.
  void Describe(uint64_t device, const std::vector<Sizing>& rivals, Scene& scene) const;

  // Notes in the ledger what is left when the trace ends.
  void Finish(bool with_items);
  void ForgetPeaks();

  // For a fold. Of the dead segments it keeps the latest `most`, unless their creators are
  // `dropped`.
  std::vector<ProcessId> CreatorsOfLiving() const;
  void ForgetDead(size_t most, const std::vector<bool>& dropped);

  // From a checkpoint of version 1.
  void Restore(const format::FoldedStore& record);
  void Restore(const format::FoldedPromise& record) { job_size_given_ = record.job_size; }

  void Transfer(Archive& a);

 private:
  struct Charge {
    Account* account = nullptr;
    Account::TallyId tally = 0;
    uint64_t bytes = 0;
    ProcessId process = 0;
  };

  struct Segment {
    bool alive() const { return links > 0 || !uses.empty(); }
    uint64_t bytes() const;
    What what() const;
    std::optional<SegmentUse> holder() const;

    std::string name;
    uint64_t size = 0;
    uint64_t allocated = 0;
    uint64_t links = 0;
    bool measured = false;  // Its size has been seen since it was created.
    bool listed = false;    // `allocated` comes from the monitor, and includes touched pages.
    bool missing = false;   // The monitor found its name gone, and no traced process removed it.
    NameHistory history;
    std::vector<std::pair<SegmentUse, uint32_t>> uses;  // With counts, oldest first.
    std::shared_ptr<Promise> promise;
    Charge charge;
    Amount counted;  // What it adds to its store's totals.
    uint64_t counted_size = 0;
    bool retired = false;
  };

  struct Store {
    ShmStore* result = nullptr;
    size_t index = 0;  // In the ledger.
    std::optional<format::ShmSpace> space;
    Amount used_before_job;
    Amount job;
    uint64_t job_size = 0;
    std::map<std::string, uint64_t> names;  // To the inode that has, or last had, each.
    std::set<uint64_t> listed;
    std::map<std::pair<std::string, uint64_t>, Amount> outside;
  };

  const Segment* Find(SegmentKey key) const;
  Store& StoreOf(uint64_t device);
  void Name(SegmentKey key, Segment& segment, std::string name);
  void NotePromise(Act act, const std::string& call, SegmentKey key, Segment& segment);
  void Settle(SegmentKey key, Segment& segment);
  void Count(SegmentKey key, Segment& segment);
  void TransferSegment(Archive& a, SegmentKey key, Segment& segment);
  void Recharge(Segment& segment);
  void Retire(SegmentKey key, Segment& segment);
  std::vector<Holding> Holdings(uint64_t device, bool named_only,
                                const std::vector<Sizing>& except = {}) const;

  Ledger& ledger_;
  const Time& now_;
  Sizings sizings_{ledger_, now_};
  absl::node_hash_map<SegmentKey, Segment> segments_;
  std::map<uint64_t, Store> stores_;
  std::optional<uint64_t> job_size_given_;
  // A segment whose fd is in flight has no user for a moment, so the dead are kept for a while.
  std::deque<SegmentKey> retired_;
};

}  // namespace gputrace
