// NCCL's errors, and ranks that disagree, in words.
#include <algorithm>

#include "tools/diagnose/advice.h"
#include "tools/diagnose/nccl/facts.h"

namespace gputrace {
namespace {

std::string AdviseLog(const Blame& blame, ProcessId id, const NcclFailure& error,
                      std::string_view sought) {
  uint64_t first = error.entered;
  for (const auto& [number, member] : blame.ledger().nccl->logs.at(id).members)
    first = std::min(first, member.began);
  return AdviseNcclLog(blame.process(id), static_cast<Time>(error.at), static_cast<Time>(first),
                       sought);
}

std::optional<std::string> Cure(Shortage shortage) {
  switch (shortage) {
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

std::string Cure(const Cause& cause, bool same_line) {
  if (!same_line || &cause == &causes::kOtherOperation) {
    return "Have every rank make the same calls in the same order: move collectives out of "
           "branches that depend on the rank or its data, and give all ranks as many batches.";
  }
  if (&cause == &causes::kOtherCount)
    return "Give the tensor one size on all ranks: pad it, or exchange the sizes first.";
  return &cause == &causes::kOtherDatatype
             ? "Give the tensor one dtype on all ranks."
             : "Pass the same source or destination rank on all ranks.";
}

}  // namespace

void Tell(const NcclError& facts, Words& out) {
  const NcclFailure& error = facts.error;
  const ProcessId id = out.call().process;
  out.Summarise("{} {} {} {}{}", out.call().call,
                error.asynchronous != 0 && !facts.of_init ? "reported" : "failed with",
                out.call().error, out.WhoAndWhen(), out.WhatFollowed());
  out.SayAt(out.call().site, "{}",
            facts.by_maker && !facts.of_init ? "The communicator was made at" : "");
  if (!error.text.empty()) out.Say("NCCL's last message: {}", error.text);
  if (const auto& call = facts.beneath) {
    const bool of_file = call->status.of == Resource::Provider::kKernel && !call->name.empty();
    out.Say("Beneath it, {}{} failed with {}.", CallName(call->call),
            of_file ? " of " + call->name : "", call->error);
    out.Advise(
        Cure(*facts.shortage).value_or(AdviseLog(out.blame, id, error, "the place in NCCL")));
    out.finding.failure->name = fmt::format("{}: {}", CallName(call->call), call->error);
  } else if (error.status == kNcclCuda && !out.blame.HasLoaded(id, "libcuda.so")) {
    out.Say("No CUDA driver (libcuda.so.1) was loaded: NCCL could not find one.");
    out.Advise("Run where there is an NVIDIA GPU and its driver; give a container `--gpus all`.");
  } else {
    out.Advise(Cure(error).value_or(AdviseLog(out.blame, id, error, "NCCL's own reason")));
  }
}

void Tell(const Disagreement& facts, Words& out) {
  const Finding& finding = out.finding;
  const CommunicatorNames names(out.blame.ledger(), finding.parting->communicator - 1);
  const auto [agreed, differs] = facts.agreement;
  const bool exact = facts.agreement.exact();
  out.Summarise("{} {} {} {}{} (communicator {}, {} in)", Capitalised(Ranks(facts.blamed)),
                facts.has_usual ? "broke step" : "disagree", exact ? "at" : "by",
                names.Position(facts.parties, differs),
                exact ? fmt::format(": the {} differs", finding.cause->name) : "", names.id(),
                Duration(finding.time));
  if (!exact) {
    out.Say(
        "The first difference is in {}s {} to {}. The trace was folded, and no longer has each.",
        NounOf(facts.parties[0].channel), Count(agreed + 1), Count(differs));
  }
  for (size_t i = 0; facts.visible && i < finding.holders.size(); ++i) {
    const std::string ranks = Ranks(finding.parting->ranks[i]);
    out.SayAt(finding.holders[i].site, "{} called {}",
              exact ? Capitalised(ranks) : "At the last of those, " + ranks,
              finding.holders[i].what);
  }
  if (facts.camps > finding.holders.size()) {
    out.Say("The other ranks made {} besides.",
            Count(facts.camps - finding.holders.size(), "different call"));
  }
  if (const auto& line = facts.private_line) {
    out.SayAt(line->first,
              "This may be what shifted it: it made {} from a line that the others never did",
              Count(line->second, "collective"));
  }
  out.Say("{}{}",
          agreed == 0
              ? ""
              : fmt::format("The {} before it matched. ", agreed == 1 ? "one" : Count(agreed)),
          finding.severity == Severity::kWarning
              ? "The job ended well, but NCCL's results are undefined from here on."
              : "NCCL hangs on this, or mixes up data: the network is not at fault.");
  out.Advise(facts.parties[0].channel >= SendsTo(0)
                 ? "Receive each message with the size and dtype that it was sent with, and in the "
                   "order in which it was sent."
                 : Cure(*finding.cause, facts.same_line));
  TellOfOtherCommunicators(out);
}

void Tell(const Conflict& facts, Words& out) {
  const Finding& finding = out.finding;
  out.Summarise("Communicator {} could not form: {} ({} in)", finding.parting->communicator,
                facts.of_size ? "its ranks disagree on its size" : "one rank was claimed twice",
                Duration(finding.time));
  for (size_t i = 0; i < facts.camps.size(); ++i) {
    const std::set<int>& ranks = finding.parting->ranks[i];
    const std::vector<NcclSeat>& camp = facts.camps[i];
    out.SayAt(
        finding.holders[i].site, "{} joined {}",
        ranks.size() == camp.size() ? Capitalised(Ranks(ranks)) : Count(camp.size(), "process"),
        ClaimOf(*camp[0].member, facts.of_size));
  }
  out.Advise("Give every process the same world size, and a rank of its own.");
  TellOfOtherCommunicators(out);
}

std::string ClaimOf(const NcclMember& member, bool of_size) {
  return of_size ? "as one of " + Count(member.size, "rank")
                 : fmt::format("as its rank {}", member.rank);
}

void TellOfOtherCommunicators(Words& out) {
  if (const uint64_t others = out.finding.parting->other_communicators)
    out.Say("Calls were also left unmatched on {}.", Count(others, "other communicator"));
}

}  // namespace gputrace
