// NCCL's own errors name only a family, such as "unhandled system error". The trace has the call
// that failed beneath.
#include <algorithm>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/facts.h"
#include "tools/diagnose/nccl/facts.h"

namespace gputrace {
namespace {

// NCCL's own threads fail first, and a watchdog learns of it when it next asks.
constexpr Time kPollingDelay = 10 * kSecond;
// A rank on its way out of an error may still join a barrier or two, but does not go on like this.
constexpr uint64_t kCallsOfGoingOn = 10;
constexpr Time kTimeOfGoingOn = kSecond;

using OwnFailures = std::vector<const Failure*>;

bool OnGpu(const Failure& failure) {
  return failure.shortage == Shortage::kGpuMemory || failure.shortage == Shortage::kApi;
}

// The first failure of the fitting sort during the call. NCCL keeps what it learnt of the driver
// when it first loaded it, so a failed cuInit counts from any time before.
const Failure* Beneath(const Blame& blame, const OwnFailures& failures, const NcclFailure& error) {
  const Time to = static_cast<Time>(error.at);
  const Time from =
      static_cast<Time>(error.entered) - (error.asynchronous != 0 ? kPollingDelay : 0);
  const Failure* first = nullptr;
  for (const Failure* own : failures) {
    const Failure& failure = *own;
    if (failure.time > to || failure.shortage == Shortage::kShmName ||
        error.status != (OnGpu(failure) ? kNcclCuda : kNcclSystem)) {
      continue;
    }
    const bool within =
        failure.last_time >= from && blame.OriginOf(failure.stack).owner == kNcclOwner;
    const bool lasting = OnGpu(failure) && !failure.recovered &&
                         (failure.call == "cuInit" || failure.last_time >= from);
    if ((within || lasting) && (first == nullptr || failure.time < first->time)) first = &failure;
  }
  return first;
}

// Whether the process kept communicating, as it does after a registration that it can do without.
bool KeptCommunicating(const NcclLog& log, const NcclFailure& error) {
  if (error.asynchronous != 0) return false;
  uint64_t calls = 0;
  uint64_t last = error.at;
  for (const auto& [number, member] : log.members) {
    for (const auto& [channel, sequence] : member.channels) {
      const auto points = sequence.points();
      const auto next = std::ranges::find_if(
          points, [&](const auto& point) { return !point.borrowed && point.time > error.at; });
      if (next == points.end()) continue;
      calls += sequence.length() - next->position + 1;
      last = std::max(last, points.back().time);
    }
  }
  return calls >= kCallsOfGoingOn && last - error.at >= static_cast<uint64_t>(kTimeOfGoingOn);
}

Finding JudgeError(const Blame& blame, ProcessId id, const OwnFailures& failures,
                   const NcclLog& log, const NcclFailure& error) {
  const auto member = log.members.find(error.number);
  const bool of_init = member != log.members.end() && member->second.phase == NcclPhase::kFailed;
  // A watchdog's own line tells nothing.
  const bool by_maker = error.asynchronous != 0 && member != log.members.end();
  const auto stack = static_cast<StackId>(by_maker ? member->second.stack : error.stack);
  const std::string& call = log.functions.at(of_init ? member->second.call : error.call);
  const auto time = static_cast<Time>(error.at);
  const Sequel sequel = error.recovered != 0            ? Sequel::kRecovered
                        : blame.EndedWell(id)           ? Sequel::kEndedWell
                        : KeptCommunicating(log, error) ? Sequel::kWentOn
                                                        : Sequel::kNone;
  const CallStatus status = {Resource::Provider::kNccl, static_cast<int>(error.status)};
  Finding finding = {
      .cause = &causes::kNcclError,
      .severity = SeverityAfter(sequel),
      .failure = FailedCall{call, NcclStatusName(error.status), id, time, 0, "",
                            blame.SiteOf({id, stack}), stack, status, std::nullopt, sequel},
      .time = time};
  NcclError facts = {error, of_init, by_maker};
  if (const Failure* beneath = Beneath(blame, failures, error)) {
    facts.beneath = OnGpu(*beneath) ? BeginGpuFinding(blame, *beneath, *finding.cause).failure
                                    : blame.Begin(*finding.cause, *beneath).failure;
    facts.shortage = beneath->shortage;
    finding.failure->beneath = facts.beneath->status;
  }
  finding.facts.Set(std::move(facts));
  finding.identity = {.cause = finding.cause, .number = error.status};
  blame.Involve(finding, id);
  return finding;
}

// Aborting a communicator makes the calls that wait on it fail.
bool FollowsAbort(const NcclLog& log, const NcclFailure& error) {
  return std::ranges::any_of(log.members, [&](const auto& entry) {
    const NcclMember& member = entry.second;
    return member.ending == NcclAction::kAbort && member.ended <= error.at &&
           member.ended >= error.entered;
  });
}

}  // namespace

// After its first error a process's calls tend to fail, so each has one finding at most.
std::vector<Finding> DiagnoseNcclErrors(const Blame& blame) {
  std::vector<Finding> findings;
  if (blame.ledger().nccl == nullptr) return findings;
  std::vector<OwnFailures> failures(blame.ledger().processes.size());
  for (const Failure& failure : blame.ledger().failures)
    failures[failure.process].push_back(&failure);
  for (const auto& [id, log] : blame.ledger().nccl->logs) {
    const NcclFailure* first = nullptr;
    for (const NcclFailure& error : log.failures) {
      const auto time = static_cast<Time>(error.at);
      const auto teardown = blame.process(id).teardown;
      if (time < blame.ledger().stretch.from || (teardown && *teardown <= time) ||
          FollowsAbort(log, error))
        continue;
      if (first == nullptr ||
          std::pair(error.recovered, error.at) < std::pair(first->recovered, first->at)) {
        first = &error;
      }
    }
    if (first != nullptr) findings.push_back(JudgeError(blame, id, failures[id], log, *first));
  }
  return findings;
}

}  // namespace gputrace
