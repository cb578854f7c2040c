// The fds of one process image.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tools/replay/context.h"
#include "tools/replay/fd_map.h"

namespace gputrace {

class FdTable {
 public:
  struct Fd {
    void Transfer(Archive& a) {
      a(StackRef(stack), what, name, segment, inherited, arrival, tally);
    }

    StackId stack = 0;
    What what;
    std::string name;
    SegmentKey segment;
    bool inherited = false;
    Arrival arrival;
    Account::TallyId tally = 0;
  };
  using Fds = FdMap<Fd>;

  struct Untraced {
    std::string name;
    Time first_seen = 0;
    bool confirmed = false;  // A single sighting can be an fd whose record was about to be written.
  };

  explicit FdTable(const Context& context)
      : context_(context), account_(context.AccountOf(format::kFd)) {}

  // What the image's predecessor held. An Inherit record says which of those really came along.
  void Expect(Fds fds) { expected_ = std::move(fds); }
  void Inherit(const format::Inherit& record);

  void Acquire(StackId stack, const format::Acquire& record);
  void Release(const format::Release& record);

  // The monitor's view. What it sees and the hooks did not is untraced, and the reverse was closed
  // unseen. Numbers that changed while it looked are left alone.
  void Name(const format::FdName& record) { listed_names_[record.fd] = record.name.text; }
  void Reconcile(const format::FdListing& listing);

  const Fds& fds() const { return fds_; }
  const Fd* Find(uint64_t fd) const;
  std::vector<Holding> Holdings() const;
  void AddUntraced(std::vector<Holding>& holdings) const;
  void AddItems(std::vector<Item>& items) const;

  // For a checkpoint of version 1, which has no listings, and lacks most releases.
  void Restore(uint64_t number, Untraced fd) { untraced_[number] = std::move(fd); }
  void AddUntraced(const Untraced& fd, std::vector<Holding>& holdings) const;
  void ExpectTraffic(uint64_t releases) { releases_before_next_ = releases; }

  // As the image ends.
  void LetGo();

  void Transfer(Archive& a);

 private:
  void Insert(uint64_t number, Fd fd);
  void Erase(Fds::iterator at);
  SegmentUse UseOf(const Fd& fd) const { return {context_.process, fd.stack, fd.inherited}; }

  Context context_;
  Account& account_;
  Fds fds_;
  Fds expected_;
  std::optional<uint64_t> releases_before_next_;
  std::map<uint64_t, Untraced> untraced_;
  absl::flat_hash_map<uint64_t, std::string> listed_names_;
  absl::flat_hash_map<uint64_t, Time> closed_at_;
};

}  // namespace gputrace
