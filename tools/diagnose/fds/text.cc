// A shortage of fds, in words.
#include <algorithm>
#include <cerrno>

#include "tools/diagnose/fds/facts.h"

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

void TellOfHolder(const Holder& top, uint64_t limit, Words& out) {
  const std::string share = fmt::format("{} of {} fds", Count(top.amount.count), Count(limit));
  const std::string example = top.example.empty() ? "" : ", such as " + top.example;
  if (top.untraced)
    return out.Say("{} were opened by calls that gputrace cannot see{}.", share, example);
  const std::string text =
      fmt::format("{} are {}{}", share, Plural(top.what),
                  !CommonSize(top).empty() ? ", " + CommonSize(top)
                  : top.amount.bytes != 0  ? fmt::format(", {} of data", Bytes(top.amount.bytes))
                                           : example);
  if (top.before_attach) return out.Say("{}, which predate the attach.", text);
  if (top.site.via == Site::Via::kUnknown)
    return out.Say("{}{}.", text, top.inherited ? ", which the process inherited" : "");
  out.SayAt(top.site, "{}, {} from", text, top.inherited ? "which the process inherited" : "all");
}

std::string Cure(const Holder& top, bool leak) {
  if (top.before_attach)
    return "Attach earlier, or start with `gputrace run`, to see the line that opens them.";
  if (top.stack == 0 && top.inherited)
    return "Have the parent close its fds, or mark them close-on-exec, before it starts this "
           "process.";
  if (top.what != kSharedTensor)
    return std::string(leak ? top.resource->cure : "Keep fewer open at once.");
  return leak
             ? "Keep tensor.clone() or tensor.tolist(), not the tensor that the other process sent."
             : "Share fewer tensors: build the model inside the worker.";
}

}  // namespace

void Tell(const OutOfFds& facts, Words& out) {
  out.Headline("Out of file descriptors");
  if (!out.held()) return;
  const Holder& top = out.top();
  const Scene& scene = out.scene();
  // Fds from before the limit was lowered can lie above it.
  const uint64_t limit = std::max(scene.limits.fds, top.amount.count);
  TellOfHolder(top, limit, out);
  AddRunnersUp(out, Order::kByCount, limit);

  const bool leak = out.finding.Is(causes::kFdLeak);
  const char* each = top.what == kSharedTensor ? " Each live tensor holds one." : "";
  if (leak && !top.before_attach)
    out.Say("A leak, not a burst: they piled up over {} of other work.{}", Duration(facts.span),
            each);
  if (!leak && top.stack != 0)
    out.Say("A burst, not a leak: opened back to back, in {}.{}", Duration(facts.span), each);
  out.Advise(Cure(top, leak));
  if (leak) out.Advise("A higher limit would only put the failure off.");
  if (!leak) out.Otherwise(RaiseLimit(out.process(), scene.limits));

  const std::string& call = out.call().call;
  if (call.find("recvmsg") != std::string::npos) {
    out.Say("At the limit recvmsg silently drops the fd, hence \"received 0 items of ancdata\".");
  } else if (scene.space && (call == "shm_open" || call == "sem_open")) {
    out.Say(
        "Shared memory is not the cause: /dev/shm is {} full, and kernel.shmmni does not apply.",
        Percent(scene.space->bytes - scene.space->free_bytes, scene.space->bytes));
  }
}

void Tell(const OutOfSystemFds& facts, Words& out) {
  const bool files = out.refusal().error == ENFILE;
  out.Headline(files ? "The machine is out of open files" : "Out of inotify instances");
  out.SayAt(out.call().site,
            "This process had {} of its {} fds open, so `ulimit -n` is not the cause. It failed at",
            Count(facts.open), Count(out.scene().limits.fds));
  if (const auto& usage = out.scene().usage; files && usage && usage->max_system_files != 0) {
    out.Say("The machine had {} of {} files open just afterwards.", Count(usage->system_files),
            Count(usage->max_system_files));
  }
  if (!files && out.held())
    out.SayAt(out.top().site, "It holds {} itself, from",
              Count(out.top().amount.count, kInotifyFd));
  out.Advise(files ? "Find what else holds files on this machine, or have fs.file-max raised."
                   : "Close the watchers that you no longer need, or have "
                     "fs.inotify.max_user_instances raised.");
}

}  // namespace gputrace
