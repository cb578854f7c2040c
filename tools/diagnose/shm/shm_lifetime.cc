#include <algorithm>
#include <cerrno>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/shm/shm_orphans.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// A process removes its socket as it begins to exit, and PyTorch takes a while over the rest.
constexpr Time kExitTime = 10 * kSecond;

void BlameCreator(const Blame& blame, const Failure& failure, Finding& finding) {
  finding.evidence.push_back({"The failing call came from", finding.failure->site});
  finding.identity = {.site = SiteKey(finding.failure->site)};
  const auto& creator = failure.history.creator;
  if (!creator) return;
  const Holding holding = {.process = creator->process,
                           .stack = creator->stack,
                           .what = kSegment,
                           .amount = {1, failure.history.bytes},
                           .example = failure.name,
                           .creator = creator};
  blame.Accuse(finding, blame.Holders(resources::kShm, {holding}, Order::kByBytes));
}

Finding NameTaken(const Blame& blame, const Failure& failure) {
  Finding finding = blame.Begin(causes::kNameTaken, failure, "A segment's name is taken");
  if (const auto& creator = failure.history.creator; creator && !failure.history.remover) {
    finding.evidence.push_back({fmt::format("{} had already been made by {}, at", failure.name,
                                            blame.Who(creator->process)),
                                blame.SiteOf(*creator)});
    finding.advice = {
        "Give each segment its own name, or let one process create it and the others attach."};
  } else {
    finding.evidence.push_back({fmt::format(
        "No traced process made {}: it is left from an earlier run, or belongs to another job.",
        failure.name)});
    finding.advice = {
        "Remove it if nothing uses it, and put the pid or the job's id in such names."};
  }
  BlameCreator(blame, failure, finding);
  return finding;
}

Finding RemovedOutside(const Blame& blame, const Failure& failure) {
  Finding finding =
      blame.Begin(causes::kRemovedOutside, failure, "A segment was removed from outside");
  // Code that tidies up commonly shrugs this off.
  if (failure.call.find("link") != std::string::npos && !blame.EndedBadly(failure.process)) {
    finding.severity = Severity::kNote;
  }
  finding.evidence.push_back(
      {fmt::format("No traced process removed {}, which {} made at", failure.name,
                   blame.Who(failure.history.creator->process)),
       blame.SiteOf(*failure.history.creator)});
  finding.advice = {
      "Find what cleans /dev/shm: systemd-logind at logout (RemoveIPC=no), or a Slurm epilog."};
  BlameCreator(blame, failure, finding);
  return finding;
}

bool EndedBy(const Process& sender, Time time) {
  return sender.ending.over() && sender.ending.how != Ending::How::kReplaced &&
         sender.ending.time < time + kExitTime;
}

// Under the file_system strategy the socket belongs to a helper, which the sender starts.
bool IsShmManager(const Process& process) {
  return !process.command.empty() && process.command[0].ends_with("torch_shm_manager");
}

Finding SenderExited(const Blame& blame, const Failure& failure, ProcessId id,
                     std::string_view why) {
  const Process& sender = blame.process(id);
  Finding finding = blame.Begin(causes::kSenderExited, failure, "The sender is gone");
  finding.evidence = {{fmt::format("The sender ({}) {} before what it shared was received at",
                                   blame.Who(id), Describe(sender.ending)),
                       finding.failure->site},
                      {std::string(why)}};
  finding.advice = {sender.ending.failed()
                        ? "Find out why the sender died: this failure only follows from that."
                        : "Keep the sender alive until all is received: have it wait on an Event."};
  finding.identity = {.site = SiteKey(finding.failure->site)};
  blame.Involve(finding, id);
  return finding;
}

std::optional<Finding> SocketGone(const Blame& blame, const Failure& failure) {
  const ProcessId id = failure.history.creator->process;
  const Process& owner = blame.process(id);
  if (id == failure.process || !EndedBy(owner, failure.time)) return std::nullopt;
  if (!IsShmManager(owner)) {
    if (!owner.sent_segments) return std::nullopt;
    return SenderExited(blame, failure, id,
                        "A queue carries only an address, from which the fd has to be fetched.");
  }
  if (owner.ending.failed() || !owner.parent || !blame.process(*owner.parent).ending.over()) {
    return SenderExited(blame, failure, id,
                        "It is torch_shm_manager, which the file_system strategy depends on.");
  }
  return SenderExited(blame, failure, *owner.parent,
                      "Once it was gone, its torch_shm_manager removed the segments and left too.");
}

// A name that is gone while its maker works on is the job's own doing, and no ending's.
std::optional<Finding> NameGone(const Blame& blame, const Failure& failure) {
  const ProcessId id = failure.history.creator->process;
  const Process& sender = blame.process(id);
  const Time leaving = sender.work_end();
  if (id == failure.process || failure.call.find("open") == std::string::npos ||
      !EndedBy(sender, std::min(failure.time, failure.history.removed)) ||
      leaving > blame.process(failure.process).ending.time) {
    return std::nullopt;
  }
  return SenderExited(blame, failure, id, fmt::format("{} was removed with it.", failure.name));
}

}  // namespace

std::vector<Finding> DiagnoseShmLifetime(const Blame& blame) {
  std::vector<Finding> findings;
  const auto add = [&](std::optional<Finding> finding) {
    if (finding) findings.push_back(*std::move(finding));
  };
  for (const ShmStore& store : blame.ledger().stores) add(FindOrphans(blame, store));
  const bool all_seen = blame.ledger().untraced_programs.empty() &&
                        std::ranges::all_of(blame.ledger().processes, &Process::whole);
  for (const Failure& failure : blame.ledger().failures) {
    const bool by_name = failure.shortage == Shortage::kShmName;
    if (by_name && failure.error == EEXIST) {
      // Trying to create and then attaching is how processes agree on a segment.
      if (!blame.Survived(failure)) add(NameTaken(blame, failure));
    } else if (by_name && !failure.history.remover) {
      add(RemovedOutside(blame, failure));
      if (!all_seen)
        findings.back().evidence.push_back(
            {"Part of the job is missing from the trace, and may have removed it."});
    } else if ((by_name || failure.shortage == Shortage::kPeer) &&
               blame.EndedBadly(failure.process) && !failure.recovered && !blame.WentOn(failure)) {
      // Closing down, a healthy job also reaches for peers that are gone.
      add(by_name ? NameGone(blame, failure) : SocketGone(blame, failure));
    }
  }
  return findings;
}

}  // namespace gputrace
