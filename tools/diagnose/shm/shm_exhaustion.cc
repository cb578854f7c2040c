#include <algorithm>
#include <array>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/shm/shm_shortage.h"
#include "tools/ledger/less.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr size_t kOutsideListed = 3;

std::string Figure(uint64_t value, Order order) {
  return order == Order::kByCount ? Count(value, "inode") : Bytes(value);
}

bool Creates(const std::string& call) {
  return std::ranges::any_of(std::array{"open", "creat", "temp"}, [&](const char* part) {
    return call.find(part) != std::string::npos;
  });
}

std::string LetGo(const Holder& top) {
  if (top.what == kRequestInFlight)
    return "Ask for less in each process, or in fewer of them at once.";
  if (top.name_only)
    return "Remove each segment when you are done with it (shm_unlink, or SharedMemory.unlink()).";
  if (top.what != kSharedTensor) return "Release and remove the segments that you are done with.";
  return top.creator && top.creator != top.process
             ? "Keep tensor.clone(), not the tensor that the other process sent."
             : "Hold fewer shared tensors at once: fewer workers, or a lower prefetch_factor.";
}

void ExplainOutside(const Scene& scene, uint64_t others, Order order, Finding& finding) {
  std::vector<OutsideFiles> outside = scene.outside.value_or(std::vector<OutsideFiles>());
  std::ranges::stable_sort(outside, std::greater(),
                           [&](const OutsideFiles& files) { return Weight(files.amount, order); });
  const uint64_t listed = Weight(TotalOf(outside), order);
  for (size_t i = 0; i < outside.size() && i < kOutsideListed; ++i) {
    finding.evidence.push_back({fmt::format("  {}: {}, {}, of uid {}", outside[i].pattern,
                                            Count(outside[i].amount.count, "file"),
                                            Bytes(outside[i].amount.bytes), outside[i].uid)});
  }
  if (scene.outside && listed < others / 2) {
    finding.evidence.push_back({fmt::format(
        "{} is in no file that `ls` shows: some process still holds files that were removed.",
        Figure(others - listed, order))});
  }
  finding.advice = {
      "Remove what other jobs left in /dev/shm, once you know that they are done with it.",
      fmt::format("Or {}.", kEnlargeShm)};
}

Finding Full(const Blame& blame, const Failure& failure, const format::ShmSpace& space) {
  const Scene& scene = *failure.scene;
  // A call that creates needs an inode and no bytes, except sem_open, which needs both. Someone may
  // have freed either before the hook could look.
  const bool inodes = space.inodes != 0 && Creates(failure.call) &&
                      (space.free_inodes == 0 || failure.call != "sem_open");
  const Order order = inodes ? Order::kByCount : Order::kByBytes;
  const uint64_t used = inodes ? space.inodes - space.free_inodes : space.bytes - space.free_bytes;
  std::vector<Holding> holdings = scene.holdings;
  holdings.insert(holdings.end(), scene.in_flight.begin(), scene.in_flight.end());
  std::vector<Holder> holders = blame.Holders(resources::kShm, holdings, order);
  const uint64_t job = Weight(TotalOf(holders), order);
  const uint64_t known_others =
      Weight(scene.outside ? TotalOf(*scene.outside) : scene.used_before_job, order);
  // When the request could never have fitted beside the job's own, the others are not the cause.
  const bool fits_alone = inodes || job + failure.size <= space.bytes;
  // Calls in flight may have taken all that they asked for, or nothing yet. So they count in full,
  // unless others are known to hold the room.
  const uint64_t held = Weight(TotalOf(scene.holdings), order);
  const bool by_others = known_others >= used / 2
                             ? held < used / 2
                             : job < used / 2 && (inodes || !scene.unmeasured_segments);
  const bool outside = fits_alone && by_others;

  Finding finding = blame.Begin(outside  ? causes::kShmOutside
                                : inodes ? causes::kShmInodes
                                         : causes::kShmBytes,
                                failure, inodes ? "/dev/shm is out of inodes" : "/dev/shm is full");
  finding.identity = {.host = blame.process(failure.process).host, .number = space.device};
  finding.evidence.push_back(
      {inodes
           ? fmt::format(
                 "{} of {} inodes used; {} of {} were free, so `df -h` looks fine (see `df -i`).",
                 Count(used), Count(space.inodes), Bytes(space.free_bytes), Bytes(space.bytes))
           : fmt::format("{} of {} used{}.", Bytes(used), Bytes(space.bytes),
                         failure.size == 0
                             ? ""
                             : fmt::format(", and {} more was asked for", Bytes(failure.size)))});
  if (outside) {
    const uint64_t others = std::clamp(known_others, Less(used, job), used - held);
    finding.evidence.push_back(
        {fmt::format("This job holds only {}. No traced process made the other {}.",
                     Figure(used - others, order), Figure(others, order))});
    ExplainOutside(scene, others, order, finding);
    return finding;
  }
  // The request itself is to blame when letting go of everything else would not have been enough.
  if (holders.empty() || (!inodes && failure.size > job + space.free_bytes)) {
    finding.evidence.push_back(
        {"Releasing all that the job held would not have made room for the request at",
         finding.failure->site});
    finding.advice = {"Ask for less at once.", fmt::format("Or {}.", kEnlargeShm)};
    holders.clear();
  } else {
    finding.evidence.push_back(DescribeShmHolder(blame, holders[0]));
    AddRunnersUp(finding, holders, order, used);
    finding.advice = {
        LetGo(holders[0]),
        inodes ? "Or send fewer, larger pieces, or remount /dev/shm with a higher nr_inodes."
               : fmt::format("Or {}.", kEnlargeShm)};
  }
  if (job + known_others < used / 2) {
    finding.evidence.push_back(
        {fmt::format("{} is unexplained.", Figure(used - job - known_others, order))});
  }
  finding.evidence.push_back({"kernel.shmmax and kernel.shmmni do not apply to /dev/shm."});
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace

Evidence DescribeShmHolder(const Blame& blame, const Holder& top) {
  const std::string size = CommonSize(top);
  const std::string what = fmt::format("{} ({})", Count(top.amount.count, top.what),
                                       size.empty() ? Bytes(top.amount.bytes) : size);
  const char* are = top.amount.count == 1 ? "is" : "are";
  const char* them = top.amount.count == 1 ? "it" : "them";
  const std::string who = blame.Who(top.process);
  if (top.what == kRequestInFlight) {
    return {fmt::format(
                "At the same moment {} was asking for {}, which takes room even if it fails, at",
                who, Bytes(top.amount.bytes)),
            top.site};
  }
  if (top.name_only) {
    return {fmt::format("{} {} closed but not removed; {} made {} at", what, are, who, them),
            top.site};
  }
  if (!top.creator || *top.creator == top.process)
    return {fmt::format("{} {} held by {}, from", what, are, who), top.site};
  const bool parent = blame.process(*top.creator).parent == top.process;
  return {fmt::format("{} made by {} {} held by {}, from", what, blame.Who(*top.creator), are,
                      parent ? "its parent" : who),
          top.site};
}

std::vector<Finding> DiagnoseShmExhaustion(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kShmSpace)) {
    const format::ShmSpace space = failure->scene->space.value_or(format::ShmSpace());
    findings.push_back(space.device == format::kSystemVDevice
                           ? ExplainSystemV(blame, *failure, space)
                           : Full(blame, *failure, space));
  }
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    if (auto finding = FindOvercommit(blame, id)) findings.push_back(*std::move(finding));
  }
  return findings;
}

}  // namespace gputrace
