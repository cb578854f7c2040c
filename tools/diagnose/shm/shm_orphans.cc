#include "tools/diagnose/shm/shm_orphans.h"

#include "spdlog/fmt/fmt.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Runtimes such as OpenMP leave a small marker for each process. A page or less is no waste,
// unless there are enough of them to use up inodes.
constexpr uint64_t kMarkerSize = 4096;
constexpr uint64_t kManyOrphans = 256;
constexpr uint64_t kWastedBytes = 1 << 20;

std::vector<std::string> Cure(const Holder& top, const Process& creator, bool system_v) {
  if (system_v) return {"Remove with `ipcrm`, and mark each segment IPC_RMID once it is attached."};
  if (top.what == kSharedTensor) {
    return {fmt::format("Run `rm /dev/shm/torch_{}_*`.", creator.pid),
            "The file_descriptor sharing strategy leaves nothing behind, however the job dies."};
  }
  return {fmt::format("Remove {}{}.", top.example, top.amount.count == 1 ? "" : " and the others"),
          "Unlink each segment as soon as all its users have it open."};
}

}  // namespace

std::optional<Finding> FindOrphans(const Blame& blame, const ShmStore& store) {
  bool all_over = true;
  for (const Process& process : blame.ledger().processes) {
    if (process.host != store.host) continue;
    // Someone may yet remove them, or has done so unrecorded.
    if (process.ending.how == Ending::How::kRunning || process.attach ||
        (!process.whole() && !store.left_verified)) {
      return std::nullopt;
    }
    all_over &= process.ending.over();
  }
  std::vector<Holder> holders = blame.Holders(resources::kShm, store.left, Order::kByBytes);
  const Amount total = TotalOf(holders);
  if (total.count < kManyOrphans && total.bytes <= total.count * kMarkerSize) return std::nullopt;

  const Holder& top = holders[0];
  const Process& creator = blame.process(top.process);
  // A job that ends well may leave files there on purpose, as a copy of its data.
  const bool accident = blame.EndedBadly(top.process) || top.what != kSegment ||
                        top.example.find("/psm_") != std::string::npos;
  const bool matters = total.bytes >= kWastedBytes || total.count >= kManyOrphans;
  const bool system_v = store.device == format::kSystemVDevice;
  Finding finding = {
      .cause = &causes::kOrphaned,
      .severity = accident && matters && all_over ? Severity::kWarning : Severity::kNote,
      .summary = fmt::format("The job left {} ({}) behind{}",
                             Count(total.count, system_v ? "System V segment" : "segment"),
                             Bytes(total.bytes), system_v ? "" : " in /dev/shm"),
      .advice = Cure(top, creator, system_v),
      .time = creator.ending.time};
  finding.evidence.push_back(
      {fmt::format("{} {}, and nobody removed {} made at", blame.Who(top.process),
                   Describe(creator.ending), Count(top.amount.count, top.what)),
       top.site});
  AddRunnersUp(finding, holders, Order::kByBytes, total.bytes);
  finding.evidence.push_back(
      {store.left_verified ? "That memory was still taken when the last process had ended."
                           : "The trace does not show whether anyone has cleaned up since."});
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace gputrace
