// Memory that could not be locked at `ulimit -l`.

#include <cerrno>

#include "tools/diagnose/limits/facts.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// Libraries lock their keys and buffers if they can, and carry on if not. A refusal is blamed only
// if the process then ended.
constexpr Time kLockAftermath = 10 * kSecond;
// malloc asks for somewhat more than it was asked for, and other threads go on meanwhile.
constexpr uint64_t kMallocMargin = 2 << 20;

using Request = OutOfLocks::Request;

std::optional<Request> RequestOf(const Failure& failure) {
  if (failure.call == "mlockall") return Request::kEverything;
  if (failure.call.starts_with("shmctl")) return Request::kSegment;
  if (failure.call.starts_with("mlock")) return Request::kRange;
  const auto& everything = failure.scene->lock_of_everything;
  if (everything && everything->future && failure.size != 0) return Request::kLockedByDefault;
  const bool maps = failure.call.find("mmap") != std::string::npos;
  return maps && failure.error != ENOMEM ? std::optional(Request::kRange) : std::nullopt;
}

// The kernel's count leads: free() unlocks a large block by unmapping it, and no hook sees that.
void AddHolders(const Blame& blame, const Failure& failure, std::vector<Holding> holdings,
                uint64_t locked, Finding& finding) {
  const uint64_t traced = TotalOf(holdings).bytes;
  const auto& everything = failure.scene->lock_of_everything;
  holdings.push_back({.process = failure.process,
                      .stack = everything ? everything->stack : 0,
                      .what = everything ? "mlockall call" : "untraced lock",
                      .untraced = !everything,
                      .amount = {traced < locked ? 1U : 0U, Less(locked, traced)}});
  std::vector<Holder> holders = blame.Holders(resources::kLockedMemory, holdings, Order::kByBytes);
  if (!holders.empty() && !holders[0].untraced)
    finding.identity = {.site = SiteKey(holders[0].site)};
  blame.Accuse(finding, std::move(holders));
}

}  // namespace

std::optional<Finding> JudgeLockedMemory(const Blame& blame, const Failure& failure) {
  const Scene& scene = *failure.scene;
  const auto request = RequestOf(failure);
  if (!request || scene.limits.locked == 0) return std::nullopt;
  const uint64_t limit = scene.limits.locked - 1;
  const bool of_segment = *request == Request::kSegment;
  std::vector<Holding> holdings = scene.locks;
  std::erase_if(holdings,
                [&](const Holding& held) { return (held.what == kLockedSegment) != of_segment; });
  const uint64_t locked =
      scene.usage && !of_segment ? scene.usage->locked : TotalOf(holdings).bytes;
  // The size of an mlockall leaves out the tracer's own mappings, which the kernel's figure counts.
  const uint64_t asked = failure.size == 0 && *request == Request::kEverything && scene.usage &&
                                 failure.error == ENOMEM
                             ? scene.usage->address_space
                             : failure.size;
  // mlock fails in the same way for addresses that are not mapped.
  const uint64_t margin = *request == Request::kLockedByDefault ? kMallocMargin : 0;
  const bool certain = failure.error == ENOMEM && (of_segment || *request == Request::kEverything);
  if (!certain && limit != 0 && asked <= limit && locked + asked + margin <= limit)
    return std::nullopt;

  Finding finding = blame.Begin(causes::kLockedMemory, failure);
  const Process& process = blame.process(failure.process);
  if (*request != Request::kLockedByDefault && finding.severity == Severity::kError &&
      (!process.ending.failed() || process.work_end() > failure.last_time + kLockAftermath)) {
    finding.severity = Severity::kNote;
    finding.failure->sequel = Sequel::kProcessWentOn;
  }
  const bool alone =
      *request == Request::kEverything || (asked > limit && *request != Request::kLockedByDefault);
  finding.facts.Set(OutOfLocks{*request, limit, locked, TotalOf(holdings).bytes, asked, alone});
  finding.identity = {.site = SiteKey(finding.failure->site)};
  if (!alone && locked != 0) AddHolders(blame, failure, std::move(holdings), locked, finding);
  blame.Involve(finding, failure.process);
  return finding;
}

}  // namespace gputrace
