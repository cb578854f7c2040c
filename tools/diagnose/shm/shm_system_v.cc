#include <cerrno>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/shm/shm_shortage.h"
#include "tools/words/wording.h"

namespace gputrace {

Finding ExplainSystemV(const Blame& blame, const Failure& failure, const format::ShmSpace& space) {
  const bool too_large = failure.error == EINVAL;
  const Order order = !too_large && space.free_inodes == 0 ? Order::kByCount : Order::kByBytes;
  std::vector<Holder> holders = blame.Holders(resources::kShm, failure.scene->holdings, order);
  const uint64_t job = Weight(TotalOf(holders), order);
  const uint64_t used = order == Order::kByCount ? space.inodes : space.bytes - space.free_bytes;
  const bool outside = !too_large && job < used / 2;
  Finding finding = blame.Begin(outside                    ? causes::kShmOutside
                                : order == Order::kByCount ? causes::kShmInodes
                                                           : causes::kShmBytes,
                                failure, "Out of System V shared memory");
  const char* setting = too_large                  ? "kernel.shmmax"
                        : order == Order::kByCount ? "kernel.shmmni"
                                                   : "kernel.shmall";
  finding.evidence.push_back(
      {fmt::format("{} allows {}, and /dev/shm is not involved. {} was asked for at", setting,
                   too_large                  ? Bytes(space.max_size) + " in one segment"
                   : order == Order::kByCount ? Count(space.inodes, "segment")
                                              : Bytes(space.bytes) + " in all",
                   Bytes(failure.size)),
       finding.failure->site});
  if (outside) finding.evidence.push_back({"Most of what is in use was not made by this job."});
  if (too_large || outside) holders.clear();
  if (!holders.empty()) finding.evidence.push_back(DescribeShmHolder(blame, holders[0]));
  finding.advice = {
      too_large ? fmt::format("Have {} raised.", setting)
                : fmt::format("Remove unused segments (`ipcs -m`, `ipcrm`), or have {} raised.",
                              setting)};
  finding.identity = {.cause = finding.cause, .number = too_large ? space.max_size : space.device};
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace gputrace
