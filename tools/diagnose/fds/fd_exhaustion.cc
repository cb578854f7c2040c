// Calls that were refused an fd, and whether a leak or a burst had taken them all.
#include <algorithm>
#include <cerrno>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/fds/facts.h"
#include "tools/diagnose/growth/judge.h"

namespace gputrace {
namespace {

// Code that also closes what it opens, or opens among much other traffic, is a loop at work.
constexpr uint64_t kKeptPerReleased = 4;
constexpr uint64_t kTrafficPerKept = 2;
// Opening an fd takes less than this. The segment behind one takes as long again to make and map,
// and is filled at better than a byte in 5 ns.
constexpr Time kOpening = kMillisecond / 2;
constexpr uint64_t kFillingPerByte = 5;
// A busy machine may take this much from even the shortest burst.
constexpr Time kLostTurns = 150 * kMillisecond;

// Whether other work went on between them. They met a limit, so any number is enough, and they are
// judged against their own span however late in the run that began.
bool PiledUp(const Blame& blame, const Holder& top, const std::vector<Arrival>& arrivals,
             const Process& process) {
  const uint64_t traffic = arrivals.back().releases_before - arrivals.front().releases_before;
  // What it closed before the first of these came was no work between them.
  const uint64_t released = top.inherited ? top.released : std::min(top.released, traffic);
  if (released * kKeptPerReleased >= arrivals.size() ||
      (!top.inherited && traffic >= kTrafficPerKept * arrivals.size())) {
    return true;
  }
  // Each start of a process closes fds, so these were all for the arguments of one, however long
  // that took.
  if (std::ranges::any_of(blame.FramesOf(top.stack), [](const Frame& frame) {
        return frame.file.ends_with("/popen_spawn_posix.py") ||
               frame.file.ends_with("/popen_forkserver.py");
      })) {
    return false;
  }
  const uint64_t bytes = std::min<uint64_t>(top.amount.bytes / arrivals.size(), 1ULL << 50);
  const Time opening =
      bytes == 0 ? kOpening : 2 * kOpening + static_cast<Time>(bytes * kFillingPerByte);
  // A round is the fds that came with no time for anything else between them.
  Floors rounds;
  for (size_t i = 0; i < arrivals.size(); ++i) {
    if (i + 1 == arrivals.size() || arrivals[i + 1].time - arrivals[i].time > opening)
      rounds.push_back({arrivals[i].time, i + 1});
  }
  if (2 * rounds.size() > arrivals.size() + 2) return true;
  // A busy machine also cuts a burst into rounds, but does not leave it so little of the time.
  const Work work = {arrivals.front().time, arrivals.back().time, 0, &process.turnover};
  return (work.end - work.start - kLostTurns) / static_cast<Time>(arrivals.size()) > opening &&
         JudgeGrowth(rounds, work, 1).shape >= Growth::Shape::kFilling;
}

// ENFILE, or an EMFILE with fds to spare, which is how inotify reports its limit for each user.
bool IsSystemWide(const Failure& failure, uint64_t open) {
  return failure.error == ENFILE || (failure.call.find("notify_init") != std::string::npos &&
                                     open < failure.scene->limits.fds);
}

Finding JudgeFds(const Blame& blame, const Failure& failure) {
  const Scene& scene = *failure.scene;
  std::vector<Holding> holdings = scene.holdings;
  uint64_t open = TotalOf(holdings).count;
  // With no monitor to list them, the kernel's own count still tells how many the hooks missed.
  if (scene.usage && scene.usage->fds > open &&
      std::ranges::none_of(holdings, &Holding::untraced)) {
    holdings.push_back({.process = failure.process,
                        .what = "untraced fd",
                        .untraced = true,
                        .amount = {scene.usage->fds - open}});
    open = scene.usage->fds;
  }
  std::vector<Holder> holders = blame.Holders(resources::kFd, holdings, Order::kByCount);

  const Process& process = blame.process(failure.process);
  Finding finding = blame.Begin(causes::kFdBurst, failure);
  if (IsSystemWide(failure, open)) {
    if (failure.error != ENFILE)
      std::erase_if(holders, [](const Holder& holder) { return holder.what != kInotifyFd; });
    finding.cause = &causes::kFdsOfSystem;
    finding.identity = {.host = process.host};
    finding.facts.Set(OutOfSystemFds{open});
  } else {
    const Holder top = holders.empty() ? Holder() : holders[0];
    std::vector<Arrival> arrivals = top.arrivals;
    std::ranges::sort(arrivals, {}, &Arrival::time);
    // What outlasted the whole attach is no burst.
    if (top.before_attach || (arrivals.size() > 1 && PiledUp(blame, top, arrivals, process)))
      finding.cause = &causes::kFdLeak;
    finding.facts.Set(OutOfFds{arrivals.empty() ? 0 : arrivals.back().time - arrivals[0].time});
  }
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseFdExhaustion(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kFds))
    findings.push_back(JudgeFds(blame, *failure));
  return findings;
}

}  // namespace gputrace
