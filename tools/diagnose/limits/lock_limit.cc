#include "tools/diagnose/limits/lock_limit.h"

#include <cerrno>

#include "spdlog/fmt/fmt.h"
#include "tools/ledger/less.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Libraries lock their keys and buffers if they can, and carry on if not. A refusal is blamed only
// if the process then ended.
constexpr Time kLockAftermath = 10 * kSecond;
// malloc asks for somewhat more than it was asked for, and other threads go on meanwhile.
constexpr uint64_t kMallocMargin = 2 << 20;

enum class Request { kRange, kEverything, kSegment, kLockedByDefault };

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
  if (holders.empty()) return;
  const Holder& top = holders[0];
  const std::string bytes = Bytes(top.amount.bytes);
  if (top.untraced) {
    finding.evidence.push_back({bytes + " was locked by calls that are not traced."});
    finding.identity = {.site = SiteKey(finding.failure->site)};
  } else if (everything && top.stack == everything->stack) {
    finding.evidence.push_back(
        {fmt::format("{} is locked because mlockall locks all that the process maps, since", bytes),
         top.site});
  } else {
    finding.evidence.push_back(
        {fmt::format("{} is in {}, from", bytes, Count(top.amount.count, top.what)), top.site});
  }
  AddRunnersUp(finding, holders, Order::kByBytes, locked);
  if (traced > locked + locked / 10) {
    finding.evidence.push_back({fmt::format(
        "Of these figures, {} has since been freed without munlock.", Bytes(traced - locked))});
  }
  blame.Accuse(finding, std::move(holders));
}

std::string Raise(const format::Limits& limits, uint64_t needed) {
  if (limits.hard_locked == 0) return "run `ulimit -l unlimited` (no root needed)";
  if (limits.hard_locked > std::max(needed, limits.locked)) {
    return fmt::format("run `ulimit -l {}` (the hard limit: no root needed)",
                       (limits.hard_locked - 1) >> 10);
  }
  return "have the hard limit raised: `docker run --ulimit memlock=-1`, or memlock in "
         "/etc/security/limits.conf";
}

}  // namespace

std::optional<Finding> ExplainLockedMemory(const Blame& blame, const Failure& failure) {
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

  Finding finding = blame.Begin(causes::kLockedMemory, failure, "Out of lockable memory");
  const Process& process = blame.process(failure.process);
  if (*request != Request::kLockedByDefault && finding.severity == Severity::kError &&
      (!process.ending.failed() || process.work_end() > failure.last_time + kLockAftermath)) {
    finding.severity = Severity::kNote;
    finding.summary += ", and the process went on";
  }
  const std::string allowed =
      fmt::format("`ulimit -l` allows {}{}", Bytes(limit), of_segment ? " for each user" : "");
  // Nothing that it held is to blame for a request that could never have fitted.
  const bool alone =
      *request == Request::kEverything || (asked > limit && *request != Request::kLockedByDefault);
  if (*request == Request::kEverything) {
    finding.evidence.push_back({fmt::format("{}, and mlockall counts the whole address space{}, at",
                                            allowed, asked == 0 ? "" : " of " + Bytes(asked)),
                                finding.failure->site});
  } else if (alone || locked == 0) {
    finding.evidence.push_back(
        {fmt::format("{}, and {} was asked for at", allowed, Bytes(asked)), finding.failure->site});
  } else {
    finding.evidence.push_back({fmt::format("{}; {} was locked, and {} more was asked for.",
                                            allowed, Bytes(locked), Bytes(asked))});
    AddHolders(blame, failure, std::move(holdings), locked, finding);
  }
  if (of_segment && !alone && locked + asked <= limit)
    finding.evidence.push_back({"This user's other locked segments take up the rest."});
  finding.evidence.push_back(
      {FindAccount(process, resources::kPinnedMemory) != nullptr
           ? "RAM is not the cause, nor is CUDA's pinned memory, which "
             "this limit does not count."
           : "RAM is not the cause: this limit holds however much is free."});
  const char* lessen = alone                                   ? "Lock less"
                       : *request == Request::kLockedByDefault ? "Leave out MCL_FUTURE"
                                                               : "Unlock what you are done with";
  finding.advice = {fmt::format("{}, or {}.", lessen, Raise(scene.limits, locked + asked))};
  if (!finding.identity) finding.identity = {.site = SiteKey(finding.failure->site)};
  blame.Involve(finding, failure.process);
  return finding;
}

}  // namespace gputrace
