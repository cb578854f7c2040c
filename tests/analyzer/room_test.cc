// A trace's share of disks that a live test cannot have.
#include "trace_format/room.h"

#include <type_traits>

#include "tests/catch.h"

namespace gputrace {
namespace {

constexpr uint64_t kRoomMiB = 1 << 20;

// The user has used 840 MiB of 1,000, and 200 inodes of 1,000. The group has no quota.
struct UnderQuota {
  static inline long seccomp = 0;

  static long Call(long number, auto... arguments) {
    bool of_user = false;
    long result = number == SYS_prctl ? seccomp : 0;
    [[maybe_unused]] const auto take = [&]<typename Argument>(Argument argument) {
      if constexpr (std::is_same_v<Argument, uint32_t>) {
        of_user = argument == QCMD(uint32_t{Q_GETQUOTA}, USRQUOTA);
      } else if constexpr (std::is_same_v<Argument, if_dqblk*>) {
        REQUIRE(seccomp == 0);
        *argument = {.dqb_bhardlimit = 2000 << 10,
                     .dqb_bsoftlimit = 1000 << 10,
                     .dqb_curspace = 840 * kRoomMiB,
                     .dqb_ihardlimit = 1000,
                     .dqb_curinodes = 200};
        if (!of_user) result = -ESRCH;
      }
    };
    (take(arguments), ...);
    return result;
  }
};

TEST_CASE("A quota bounds the trace on a disk with room, and is not asked for under seccomp") {
  UnderQuota::seccomp = GENERATE(0, 2);
  const format::Disk disk = {.free = {kRoomMiB << 20, 1 << 30}};
  format::SizeBudget budget = {};
  budget.Configure("", disk);
  budget.NoteQuota(format::QuotaLeftIn<UnderQuota>("/"));
  const bool known = UnderQuota::seccomp == 0;
  CHECK(budget.FitTo(disk) == (known ? 10 * kRoomMiB : format::kDefaultMaxSize));
  CHECK(budget.file_limit.load() == (known ? 50 : 1 << 26));
}

TEST_CASE("A large tmpfs gets a smaller default, which the setting overrides") {
  const format::Disk disk = {.free = {kRoomMiB << 20, 1 << 30}, .in_memory = true};
  format::SizeBudget budget = {};
  budget.Configure("", disk);
  CHECK(budget.FitTo(disk) == 128 * kRoomMiB);
  budget.Configure("2G", disk);
  CHECK(budget.FitTo(disk) == 2048 * kRoomMiB);
}

TEST_CASE("Fifty runs that each take their whole share leave most of the disk") {
  constexpr uint64_t kDisk = 1024 * kRoomMiB;
  uint64_t taken = 0;
  for (int run = 0; run < 50; ++run) {
    const uint64_t share = format::ShareOf(kDisk - taken, taken);
    CHECK(share > kRoomMiB / 2);
    taken += share;
  }
  CHECK(taken < kDisk / 6);
}

}  // namespace
}  // namespace gputrace
