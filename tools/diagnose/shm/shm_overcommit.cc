#include <algorithm>
#include <csignal>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/shm/shm_shortage.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// The monitor sees that /dev/shm is full at its next sample, or as the last process ends.
constexpr Time kFullAround = 5 * kSecond;

bool WasFullAround(const Ledger& ledger, const Process& process, uint64_t device) {
  return std::ranges::any_of(ledger.stores, [&](const ShmStore& store) {
    return store.device == device && store.host == process.host && store.last_full &&
           *store.last_full > process.ending.time - kFullAround;
  });
}

}  // namespace

std::optional<Finding> FindOvercommit(const Blame& blame, ProcessId id) {
  const Process& process = blame.process(id);
  const bool bus_error =
      process.ending.how == Ending::How::kSignalled && process.ending.code == SIGBUS;
  if (process.promises_at_end.empty() || (!bus_error && !process.ending.vanished())) {
    return std::nullopt;
  }
  const Promise& promise = std::ranges::max(process.promises_at_end, {}, [](const Promise& p) {
    return std::pair(p.past_free_space, p.size);
  });
  const bool was_full = WasFullAround(blame.ledger(), process, promise.space.device);
  if (!promise.past_free_space && !(bus_error && was_full)) return std::nullopt;

  const Site site = blame.SiteOf(promise.sized_by);
  Finding finding = {
      .cause = &causes::kOvercommitted,
      .severity = bus_error || was_full ? Severity::kError : Severity::kWarning,
      .summary = fmt::format("/dev/shm was overcommitted: {} {} ({} in)", blame.Who(id),
                             bus_error ? "was killed by SIGBUS" : "died, probably of SIGBUS",
                             Duration(process.ending.time)),
      .processes = {id},
      .failure = FailedCall{promise.call, "SIGBUS", id, process.ending.time, promise.size,
                            promise.name, site, promise.sized_by.stack},
      .time = process.ending.time,
      .identity = Identity{.host = process.host, .number = promise.space.device}};
  finding.evidence = {
      {fmt::format("With {} of {} free, a segment was sized to {}{} at",
                   Bytes(promise.space.free_bytes), Bytes(promise.space.bytes), Bytes(promise.size),
                   promise.job_total > promise.size
                       ? fmt::format(" ({} with the job's others)", Bytes(promise.job_total))
                       : ""),
       site},
      {fmt::format("{} reserves nothing: touching a page that has no room is a bus error.",
                   CallName(promise.call))}};
  finding.advice = {
      "Share less at once, and size segments with posix_fallocate, which fails cleanly.",
      fmt::format("Or {}.", kEnlargeShm)};
  blame.Accuse(finding, blame.Holders(resources::kShm,
                                      {{.process = promise.sized_by.process,
                                        .stack = promise.sized_by.stack,
                                        .what = kSegment,
                                        .amount = {1, promise.size},
                                        .example = promise.name}},
                                      Order::kByBytes));
  return finding;
}

}  // namespace gputrace
