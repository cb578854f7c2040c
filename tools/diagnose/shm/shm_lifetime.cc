#include <algorithm>
#include <cerrno>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/shm/facts.h"

namespace gputrace {
namespace {

// A process removes its socket as it begins to exit, and PyTorch takes a while over the rest.
constexpr Time kExitTime = 10 * kSecond;

// Runtimes such as OpenMP leave a small marker for each process. A page or less is no waste,
// unless there are enough of them to use up inodes.
constexpr uint64_t kManyOrphans = 256;
constexpr uint64_t kWastedBytes = 1 << 20;

std::optional<Finding> FindOrphans(const Blame& blame, const ShmStore& store) {
  if (store.left.empty()) return std::nullopt;
  bool all_over = true;
  for (const ProcessId id : blame.index().ProcessesOn(store.host)) {
    const Process& process = blame.process(id);
    // Someone may yet remove them, or has done so unrecorded.
    if (process.ending.how == Ending::How::kRunning || process.attach ||
        (!process.whole() && !store.left_verified)) {
      return std::nullopt;
    }
    all_over &= process.ending.over();
  }
  std::vector<Holder> holders = blame.Holders(resources::kShm, store.left, Order::kByBytes);
  const Amount total = TotalOf(holders);
  const uint64_t page = store.fullest.value_or(format::ShmSpace()).page();
  if (total.count < kManyOrphans && total.bytes <= total.count * page) return std::nullopt;

  const Holder& top = holders[0];
  const Process& creator = blame.process(top.process);
  // A job that ends well may leave files there on purpose, as a copy of its data.
  const bool accident = blame.EndedBadly(top.process) || top.what != kSegment ||
                        top.example.find("/psm_") != std::string::npos;
  const bool matters = total.bytes >= kWastedBytes || total.count >= kManyOrphans;
  Finding finding = {
      .cause = &causes::kOrphaned,
      .severity = accident && matters && all_over ? Severity::kWarning : Severity::kNote,
      .time = creator.ending.time};
  finding.facts.Set(Orphans{store, total});
  blame.Accuse(finding, std::move(holders));
  return finding;
}

Finding BlameCreator(const Blame& blame, const Cause& cause, const Failure& failure, auto facts) {
  Finding finding = blame.Begin(cause, failure);
  finding.identity = {.site = SiteKey(finding.failure->site)};
  finding.facts.Set(facts);
  const auto& creator = failure.history.creator;
  if (!creator) return finding;
  const Holding holding = {.process = creator->process,
                           .stack = creator->stack,
                           .what = kSegment,
                           .amount = {1, failure.history.bytes},
                           .example = failure.name,
                           .creator = creator};
  blame.Accuse(finding, blame.Holders(resources::kShm, {holding}, Order::kByBytes));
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

Finding BlameSender(const Blame& blame, const Failure& failure, SenderExited facts) {
  Finding finding = blame.Begin(causes::kSenderExited, failure);
  finding.identity = {.site = SiteKey(finding.failure->site)};
  finding.facts.Set(facts);
  blame.Involve(finding, facts.sender);
  return finding;
}

std::optional<Finding> SocketGone(const Blame& blame, const Failure& failure) {
  const ProcessId id = failure.history.creator->process;
  const Process& owner = blame.process(id);
  if (id == failure.process || !EndedBy(owner, failure.time)) return std::nullopt;
  if (!IsShmManager(owner)) {
    if (!owner.sent_segments) return std::nullopt;
    return BlameSender(blame, failure, {id, SenderExited::Lost::kSocket});
  }
  if (owner.ending.failed() || !owner.parent || !blame.process(*owner.parent).ending.over()) {
    return BlameSender(blame, failure, {id, SenderExited::Lost::kManager});
  }
  return BlameSender(blame, failure, {*owner.parent, SenderExited::Lost::kManagersSegments});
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
  return BlameSender(blame, failure, {id, SenderExited::Lost::kName});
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
      if (!blame.Survived(failure))
        add(BlameCreator(blame, causes::kNameTaken, failure, NameTaken()));
    } else if (by_name && !failure.history.remover) {
      add(BlameCreator(blame, causes::kRemovedOutside, failure, RemovedOutside{all_seen}));
      // Code that tidies up commonly shrugs this off.
      if (failure.call.find("link") != std::string::npos && !blame.EndedBadly(failure.process))
        findings.back().severity = Severity::kNote;
    } else if ((by_name || failure.shortage == Shortage::kPeer) &&
               blame.EndedBadly(failure.process) && !failure.recovered && !blame.WentOn(failure)) {
      // Closing down, a healthy job also reaches for peers that are gone.
      add(by_name ? NameGone(blame, failure) : SocketGone(blame, failure));
    }
  }
  return findings;
}

}  // namespace gputrace
