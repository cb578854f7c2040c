#include <algorithm>
#include <cerrno>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/fds/fd_pace.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

constexpr uint64_t kHighestAdvisedLimit = 1 << 20;

std::string RaiseLimit(const Process& process, const format::Limits& limits) {
  if (limits.fds < process.first_limits.fds) {
    return fmt::format("keep the limit at {}: the program itself lowers it to {}",
                       Count(process.first_limits.fds), Count(limits.fds));
  }
  if (limits.hard_fds <= limits.fds) {
    return "raise the hard limit (`docker run --ulimit nofile=65536`, or ask the administrator)";
  }
  return fmt::format("run `ulimit -n {}` first (no root needed)",
                     std::min(limits.hard_fds, std::max(kHighestAdvisedLimit, 2 * limits.fds)));
}

void ExplainHolder(const Holder& top, uint64_t limit, Finding& finding) {
  const std::string share = fmt::format("{} of {} fds", Count(top.amount.count), Count(limit));
  if (top.untraced) {
    finding.evidence.push_back(
        {fmt::format("{} were opened by calls that gputrace cannot see{}.", share,
                     top.example.empty() ? "" : ", such as " + top.example)});
    return;
  }
  std::string text = fmt::format("{} are {}", share, Plural(top.what));
  if (!CommonSize(top).empty()) {
    text += ", " + CommonSize(top);
  } else if (top.amount.bytes != 0) {
    text += fmt::format(", {} of data", Bytes(top.amount.bytes));
  } else if (!top.example.empty()) {
    text += ", such as " + top.example;
  }
  if (top.before_attach) {
    finding.evidence.push_back({text + ", which predate the attach."});
  } else if (top.site.via == Site::Via::kUnknown) {
    finding.evidence.push_back({text + (top.inherited ? ", which the process inherited." : ".")});
  } else {
    finding.evidence.push_back(
        {text + (top.inherited ? ", which the process inherited from" : ", all from"), top.site});
  }
}

void Advise(const Holder& top, const Pace& pace, const std::string& raise, Finding& finding) {
  const bool tensors = top.what == kSharedTensor;
  std::string verdict =
      pace.gradual
          ? fmt::format("A leak, not a burst: they piled up over {} of other work",
                        Duration(pace.span))
          : fmt::format("A burst, not a leak: opened back to back, in {}", Duration(pace.span));
  verdict += tensors ? ". Each live tensor holds one." : ".";
  if (top.stack != 0 || (pace.gradual && !top.before_attach)) finding.evidence.push_back({verdict});
  if (top.before_attach) {
    finding.advice = {
        "Attach earlier, or start with `gputrace run`, to see the line that opens them."};
  } else if (top.stack == 0 && top.inherited) {
    finding.advice = {
        "Have the parent close its fds, or mark them close-on-exec, before it starts this "
        "process."};
  } else if (tensors && pace.gradual) {
    finding.advice = {
        "Keep tensor.clone() or tensor.tolist(), not the tensor that the other process sent."};
  } else if (tensors) {
    finding.advice = {"Share fewer tensors: build the model inside the worker."};
  } else if (pace.gradual) {
    finding.advice = {"Close each one when you are done with it, as a `with` block does."};
  } else {
    finding.advice = {"Keep fewer open at once."};
  }
  finding.advice.push_back(pace.gradual ? "A higher limit would only put the failure off."
                                        : "Or " + raise + ".");
}

// ENFILE, or an EMFILE with fds to spare, which is how inotify reports its limit for each user.
bool IsSystemWide(const Failure& failure, uint64_t open) {
  return failure.error == ENFILE || (failure.call.find("notify_init") != std::string::npos &&
                                     open < failure.scene->limits.fds);
}

Finding SystemWide(const Blame& blame, const Failure& failure, uint64_t open,
                   std::vector<Holder> holders) {
  const bool files = failure.error == ENFILE;
  Finding finding =
      blame.Begin(causes::kFdsOfSystem, failure,
                  files ? "The machine is out of open files" : "Out of inotify instances");
  const auto& usage = failure.scene->usage;
  finding.evidence.push_back(
      {fmt::format(
           "This process had {} of its {} fds open, so `ulimit -n` is not the cause. It failed at",
           Count(open), Count(failure.scene->limits.fds)),
       finding.failure->site});
  if (files && usage && usage->max_system_files != 0) {
    finding.evidence.push_back(
        {fmt::format("The machine had {} of {} files open just afterwards.",
                     Count(usage->system_files), Count(usage->max_system_files))});
  }
  std::erase_if(holders, [&](const Holder& holder) { return !files && holder.what != kInotifyFd; });
  if (!files && !holders.empty()) {
    finding.evidence.push_back(
        {fmt::format("It holds {} itself, from", Count(holders[0].amount.count, kInotifyFd)),
         holders[0].site});
  }
  finding.advice = {files
                        ? "Find what else holds files on this machine, or have fs.file-max raised."
                        : "Close the watchers that you no longer need, or have "
                          "fs.inotify.max_user_instances raised."};
  finding.identity = {.host = blame.process(failure.process).host};
  blame.Accuse(finding, std::move(holders));
  return finding;
}

Finding Explain(const Blame& blame, const Failure& failure) {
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
  if (IsSystemWide(failure, open)) return SystemWide(blame, failure, open, std::move(holders));

  Pace pace = holders.empty() ? Pace{} : PaceOf(holders[0]);
  // What outlasted the whole attach is no burst.
  pace.gradual |= !holders.empty() && holders[0].before_attach;
  Finding finding = blame.Begin(pace.gradual ? causes::kFdLeak : causes::kFdBurst, failure,
                                "Out of file descriptors");
  if (holders.empty()) return finding;
  // Fds from before the limit was lowered can lie above it.
  const uint64_t limit = std::max(scene.limits.fds, holders[0].amount.count);
  ExplainHolder(holders[0], limit, finding);
  AddRunnersUp(finding, holders, Order::kByCount, limit);
  Advise(holders[0], pace, RaiseLimit(blame.process(failure.process), scene.limits), finding);
  if (failure.call.find("recvmsg") != std::string::npos) {
    finding.evidence.push_back(
        {"At the limit recvmsg silently drops the fd, hence \"received 0 items of ancdata\"."});
  } else if (scene.space && (failure.call == "shm_open" || failure.call == "sem_open")) {
    finding.evidence.push_back({fmt::format(
        "Shared memory is not the cause: /dev/shm is {} full, and kernel.shmmni does not apply.",
        Percent(scene.space->bytes - scene.space->free_bytes, scene.space->bytes))});
  }
  blame.Accuse(finding, std::move(holders));
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseFdExhaustion(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kFds))
    findings.push_back(Explain(blame, *failure));
  return findings;
}

}  // namespace gputrace
