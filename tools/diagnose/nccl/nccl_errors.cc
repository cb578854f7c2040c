// NCCL's own errors name only a family, such as "unhandled system error". The trace has the call
// that failed beneath.
#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/advice.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/nccl/nccl.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// NCCL's own threads fail first, and a watchdog learns of it when it next asks.
constexpr Time kPollingDelay = 10 * kSecond;
// A rank on its way out of an error may still join a barrier or two, but does not go on like this.
constexpr uint64_t kCallsOfGoingOn = 10;
constexpr Time kTimeOfGoingOn = kSecond;

bool OnGpu(const Failure& failure) {
  return failure.shortage == Shortage::kGpuMemory || failure.shortage == Shortage::kApi;
}

// The first failure of the fitting sort during the call. NCCL keeps what it learnt of the driver
// when it first loaded it, so a failed cuInit counts from any time before.
const Failure* Beneath(const Blame& blame, ProcessId id, const NcclFailure& error) {
  const Time to = static_cast<Time>(error.at);
  const Time from =
      static_cast<Time>(error.entered) - (error.asynchronous != 0 ? kPollingDelay : 0);
  const Failure* first = nullptr;
  for (const Failure& failure : blame.ledger().failures) {
    if (failure.process != id || failure.time > to || failure.shortage == Shortage::kShmName ||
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

std::string AdviseLog(const Blame& blame, ProcessId id, const NcclFailure& error,
                      std::string_view sought) {
  uint64_t first = error.entered;
  for (const auto& [number, member] : blame.ledger().nccl->logs.at(id).members)
    first = std::min(first, member.began);
  return AdviseNcclLog(blame.process(id), static_cast<Time>(error.at), static_cast<Time>(first),
                       sought);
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

std::optional<std::string> Cure(const Failure& failure) {
  switch (failure.shortage) {
    case Shortage::kShmSpace:
      return "Give /dev/shm more room, as with `docker run --shm-size`.";
    case Shortage::kFds:
      return "Raise the hard limit on fds, or make fewer process groups.";
    case Shortage::kGpuMemory:
      return "Leave NCCL room on the GPU: make process groups before the model, or fewer of them.";
    default:
      return std::nullopt;
  }
}

std::optional<std::string> Cure(const NcclFailure& error) {
  if (error.text.find("Duplicate GPU") != std::string::npos)
    return "Give each rank a GPU of its own: call torch.cuda.set_device(local_rank) first.";
  if (error.status == kNcclRemote)
    return "Look at the other ranks: one of them ended, or the network to it failed.";
  if (error.status == kNcclArgument || error.status == kNcclUsage)
    return "Correct the call at that line.";
  return std::nullopt;
}

void AddCause(const Blame& blame, ProcessId id, const NcclFailure& error, Finding& finding) {
  if (const Failure* beneath = Beneath(blame, id, error)) {
    const FailedCall call = OnGpu(*beneath)
                                ? *BeginGpuFinding(blame, *beneath, causes::kNcclError).failure
                                : *blame.Begin(causes::kNcclError, *beneath, "").failure;
    const bool of_file = !OnGpu(*beneath) && !call.name.empty();
    finding.evidence.push_back({fmt::format("Beneath it, {}{} failed with {}.", CallName(call.call),
                                            of_file ? " of " + call.name : "", call.error)});
    finding.advice = {Cure(*beneath).value_or(AdviseLog(blame, id, error, "the place in NCCL"))};
    finding.failure->name = fmt::format("{}: {}", CallName(call.call), call.error);
  } else if (error.status == kNcclCuda && !blame.HasLoaded(id, "libcuda.so")) {
    finding.evidence.push_back(
        {"No CUDA driver (libcuda.so.1) was loaded: NCCL could not find one."});
    finding.advice = {
        "Run where there is an NVIDIA GPU and its driver; give a container `--gpus all`."};
  } else {
    finding.advice = {Cure(error).value_or(AdviseLog(blame, id, error, "NCCL's own reason"))};
  }
}

Finding Explain(const Blame& blame, ProcessId id, const NcclLog& log, const NcclFailure& error) {
  const auto member = log.members.find(error.number);
  const bool of_init = member != log.members.end() && member->second.phase == NcclPhase::kFailed;
  // A watchdog's own line tells nothing.
  const bool by_maker = error.asynchronous != 0 && member != log.members.end();
  const auto stack = static_cast<StackId>(by_maker ? member->second.stack : error.stack);
  const std::string& call = log.functions.at(of_init ? member->second.call : error.call);
  const auto time = static_cast<Time>(error.at);
  Finding finding = {
      .cause = &causes::kNcclError,
      .severity = Severity::kError,
      .summary = fmt::format("{} {} {} ({}, {} in)", call,
                             error.asynchronous != 0 && !of_init ? "reported" : "failed with",
                             NcclStatusName(error.status), blame.Who(id), Duration(time)),
      .failure = FailedCall{call, NcclStatusName(error.status), id, time, 0, "",
                            blame.SiteOf({id, stack}), stack},
      .time = time};
  if (error.recovered != 0) {
    finding.severity = Severity::kNote;
    finding.summary += ", and the job recovered";
  } else if (blame.EndedWell(id)) {
    finding.severity = Severity::kWarning;
    finding.summary += ", though the job ended well";
  } else if (KeptCommunicating(log, error)) {
    finding.severity = Severity::kWarning;
    finding.summary += ", though the job went on";
  }
  finding.evidence = {
      {by_maker && !of_init ? "The communicator was made at" : "", finding.failure->site}};
  if (!error.text.empty()) finding.evidence.push_back({"NCCL's last message: " + error.text});
  AddCause(blame, id, error, finding);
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
    if (first != nullptr) findings.push_back(Explain(blame, id, log, *first));
  }
  return findings;
}

}  // namespace gputrace
