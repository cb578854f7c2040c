// Calls that found no room in /dev/shm or among System V segments, and pages that found none.
#include <algorithm>
#include <cerrno>
#include <csignal>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/shm/facts.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// The monitor sees that /dev/shm is full at its next sample, or as the last process ends.
constexpr Time kFullAround = 5 * kSecond;

bool Creates(const std::string& call) {
  return std::ranges::any_of(std::array{"open", "creat", "temp"}, [&](const char* part) {
    return call.find(part) != std::string::npos;
  });
}

const Cause& ShortageOf(Order unit, bool outside) {
  if (outside) return causes::kShmOutside;
  return unit == Order::kByCount ? causes::kShmInodes : causes::kShmBytes;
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

  Finding finding = blame.Begin(ShortageOf(order, outside), failure);
  finding.identity = {.host = blame.process(failure.process).host, .number = space.device};
  finding.facts.Set(ShmFull{space, order, used,
                            outside ? std::clamp(known_others, Less(used, job), used - held) : 0,
                            job + known_others < used / 2 ? used - job - known_others : 0});
  // The request itself is to blame when letting go of everything else would not have been enough.
  if (!outside && (inodes || failure.size <= job + space.free_bytes))
    blame.Accuse(finding, std::move(holders));
  return finding;
}

Finding FullOfSystemV(const Blame& blame, const Failure& failure, const format::ShmSpace& space) {
  const bool too_large = failure.error == EINVAL;
  const Order order = !too_large && space.free_inodes == 0 ? Order::kByCount : Order::kByBytes;
  std::vector<Holder> holders = blame.Holders(resources::kShm, failure.scene->holdings, order);
  const uint64_t job = Weight(TotalOf(holders), order);
  const uint64_t used = order == Order::kByCount ? space.inodes : space.bytes - space.free_bytes;
  const bool outside = !too_large && job < used / 2;
  using enum SystemVFull::Limit;
  const auto limit = too_large ? kOneSegment : order == Order::kByCount ? kSegments : kBytes;
  Finding finding = blame.Begin(ShortageOf(order, outside), failure);
  finding.identity = {.resource = resources::kShm, .number = static_cast<uint64_t>(limit)};
  finding.facts.Set(SystemVFull{space, limit});
  if (!too_large && !outside) blame.Accuse(finding, std::move(holders));
  return finding;
}

bool WasFullAround(const Ledger& ledger, const Process& process, uint64_t device) {
  return std::ranges::any_of(ledger.stores, [&](const ShmStore& store) {
    return store.device == device && store.host == process.host && store.last_full &&
           *store.last_full > process.ending.time - kFullAround;
  });
}

std::optional<Finding> FindOvercommit(const Blame& blame, ProcessId id) {
  const Process& process = blame.process(id);
  const bool bus_error =
      process.ending.how == Ending::How::kSignalled && process.ending.code == SIGBUS;
  if (process.promises_at_end.empty() || (!bus_error && !process.ending.vanished())) {
    return std::nullopt;
  }
  const Promise& promise = *std::ranges::max_element(
      process.promises_at_end, {},
      [](const Promise& p) { return std::pair(p.past_free_space, p.size); });
  const bool was_full = WasFullAround(blame.ledger(), process, promise.space.device);
  if (!promise.past_free_space && !(bus_error && was_full)) return std::nullopt;

  const Site site = blame.SiteOf(promise.sized_by);
  Finding finding = {
      .cause = &causes::kOvercommitted,
      .severity = bus_error || was_full ? Severity::kError : Severity::kWarning,
      .processes = {id},
      .failure = FailedCall{promise.call, "SIGBUS", id, process.ending.time, promise.size,
                            promise.name, site, promise.sized_by.stack},
      .time = process.ending.time,
      .identity = Identity{.host = process.host, .number = promise.space.device}};
  finding.facts.Set(Overcommit{promise, bus_error});
  blame.Accuse(finding, blame.Holders(resources::kShm,
                                      {{.process = promise.sized_by.process,
                                        .stack = promise.sized_by.stack,
                                        .what = kSegment,
                                        .amount = {1, promise.size},
                                        .example = promise.name}},
                                      Order::kByBytes));
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseShmExhaustion(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kShmSpace)) {
    const format::ShmSpace space = failure->scene->space.value_or(format::ShmSpace());
    findings.push_back(space.device == format::kSystemVDevice
                           ? FullOfSystemV(blame, *failure, space)
                           : Full(blame, *failure, space));
  }
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id) {
    if (auto finding = FindOvercommit(blame, id)) findings.push_back(*std::move(finding));
  }
  return findings;
}

}  // namespace gputrace
