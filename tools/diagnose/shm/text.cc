// What became of shared memory, in words.
#include <algorithm>
#include <bit>

#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/diagnose/shm/facts.h"

namespace gputrace {
namespace {

constexpr const char* kEnlargeShm =
    "enlarge /dev/shm: `docker run --shm-size=8g`, or a Kubernetes `medium: Memory` emptyDir";
constexpr size_t kOutsideListed = 3;

std::string Figure(uint64_t value, Order order) {
  return order == Order::kByCount ? Count(value, "inode") : Bytes(value);
}

std::string LetGo(const Holder& top) {
  if (top.what == kRequestInFlight)
    return "Ask for less in each process, or in fewer of them at once.";
  if (top.name_only)
    return "Remove each segment when you are done with it (shm_unlink, or SharedMemory.unlink()).";
  if (top.what != kSharedTensor) return "Release and remove the segments that you are done with.";
  return top.creator && top.creator != top.process
             ? "Keep tensor.clone(), not the tensor that the other process sent."
             : "Hold fewer shared tensors at once: fewer workers, or a lower prefetch_factor.";
}

// The library that makes and removes its segments itself, so that the user has none to release.
// These others only write where they are told to.
std::optional<std::string> LibraryInNeed(const Words& out) {
  constexpr std::array kThin = {"user",    "python",  "pytorch",   "numpy",    "pandas",
                                "pyarrow", "unknown", "inherited", "untraced", "before-attach"};
  const Origin& origin = out.blame.OriginOf(out.held() ? out.top().stack : out.call().stack);
  const bool kept = out.held() && out.top().kept_by && out.top().kept_by->keeper.users;
  if (origin.direct || kept || origin.owner.empty() || out.finding.pattern == Pattern::kLeak ||
      std::ranges::count(kThin, origin.owner) != 0) {
    return std::nullopt;
  }
  return OwnerName(origin.owner);
}

// What it had asked for so far is seldom all: the other ranks, or the results, are still to come. A
// larger /dev/shm takes no memory until it is used.
void AdviseSize(const std::string& library, uint64_t needed, Words& out) {
  constexpr uint64_t kGibibyte = 1 << 30;
  const uint64_t size = std::bit_ceil(
      std::min(4 * std::min(needed, UINT64_MAX / 8) / kGibibyte + 1, uint64_t{1} << 20));
  out.Say("{} needs that room for itself: at least {}.", library, Bytes(needed));
  out.Advise(
      fmt::format("Give /dev/shm {0} GiB: `docker run --shm-size={0}g`, or in Kubernetes a "
                  "`medium: Memory` emptyDir.",
                  size));
}

// Who holds the segments, who made them, and where.
void TellOfTopHolder(Words& out) {
  const Holder& top = out.top();
  const std::string size = CommonSize(top);
  const std::string what = fmt::format("{} ({})", Count(top.amount.count, top.what),
                                       size.empty() ? Bytes(top.amount.bytes) : size);
  const char* are = top.amount.count == 1 ? "is" : "are";
  const std::string who = out.blame.Who(top.process);
  if (top.what == kRequestInFlight) {
    out.SayAt(top.site,
              "At the same moment {} was asking for {}, which takes room even if it fails, at", who,
              Bytes(top.amount.bytes));
  } else if (top.name_only) {
    out.SayAt(top.site, "{} {} closed but not removed; {} made {} at", what, are, who,
              top.amount.count == 1 ? "it" : "them");
  } else if (!top.creator || *top.creator == top.process) {
    out.SayAt(top.site, "{} {} held by {}, from", what, are, who);
  } else {
    out.SayAt(top.site, "{} made by {} {} held by {}, from", what, out.blame.Who(*top.creator), are,
              out.blame.process(*top.creator).parent == top.process ? "its parent" : who);
  }
}

void TellOfOutside(const ShmFull& facts, Words& out) {
  const auto& [space, unit, used, others, unexplained] = facts;
  out.Say("This job holds only {}. No traced process made the other {}.",
          Figure(used - others, unit), Figure(others, unit));
  std::vector<OutsideFiles> outside = out.scene().outside.value_or(std::vector<OutsideFiles>());
  std::ranges::stable_sort(outside, std::greater(), [&](const OutsideFiles& files) {
    return Weight(files.amount, facts.unit);
  });
  for (size_t i = 0; i < outside.size() && i < kOutsideListed; ++i) {
    out.Say("  {}: {}, {}, of uid {}", outside[i].pattern, Count(outside[i].amount.count, "file"),
            Bytes(outside[i].amount.bytes), outside[i].uid);
  }
  if (const uint64_t listed = Weight(TotalOf(outside), unit);
      out.scene().outside && listed < others / 2) {
    out.Say("{} is in no file that `ls` shows: some process still holds files that were removed.",
            Figure(others - listed, unit));
  }
  out.Advise("Remove what other jobs left in /dev/shm, once you know that they are done with it.");
  out.Otherwise(kEnlargeShm);
}

std::vector<std::string> Cure(const Holder& top, const Process& creator, bool system_v) {
  if (system_v) return {"Remove with `ipcrm`, and mark each segment IPC_RMID once it is attached."};
  if (top.what == kSharedTensor) {
    return {fmt::format("Run `rm /dev/shm/torch_{}_*`.", creator.pid),
            "The file_descriptor sharing strategy leaves nothing behind, however the job dies."};
  }
  return {fmt::format("Remove {}{}.", top.example, top.amount.count == 1 ? "" : " and the others"),
          "Unlink each segment as soon as all its users have it open."};
}

}  // namespace

void Tell(const ShmFull& facts, Words& out) {
  const auto& [space, unit, used, others, unexplained] = facts;
  const bool inodes = unit == Order::kByCount;
  out.Headline(inodes ? "/dev/shm is out of inodes" : "/dev/shm is full");
  if (inodes) {
    out.Say("{} of {} inodes used; {} of {} were free, so `df -h` looks fine (see `df -i`).",
            Count(used), Count(space.inodes), Bytes(space.free_bytes), Bytes(space.bytes));
  } else {
    out.Say("{} of {} used{}.", Bytes(used), Bytes(space.bytes),
            out.call().size == 0
                ? ""
                : fmt::format(", and {} more was asked for", Bytes(out.call().size)));
  }
  if (out.finding.Is(causes::kShmOutside)) return TellOfOutside(facts, out);

  if (out.held()) {
    TellOfTopHolder(out);
    AddRunnersUp(out, unit, used);
  } else {
    out.SayAt(out.call().site,
              "Releasing all that the job held would not have made room for the request at");
  }
  if (unexplained != 0) out.Say("{} is unexplained.", Figure(unexplained, unit));
  out.Say("kernel.shmmax and kernel.shmmni do not apply to /dev/shm.");
  if (const auto library = LibraryInNeed(out); library && !inodes)
    return AdviseSize(*library, used + out.call().size, out);
  out.Advise(out.held() ? LetGo(out.top()) : "Ask for less at once.");
  out.Otherwise(inodes && out.held()
                    ? "send fewer, larger pieces, or remount /dev/shm with a higher nr_inodes"
                    : kEnlargeShm);
}

void Tell(const SystemVFull& facts, Words& out) {
  static constexpr std::array kSettings = {"kernel.shmmax", "kernel.shmmni", "kernel.shmall"};
  const auto limit = static_cast<size_t>(facts.limit);
  const std::array allowed = {Bytes(facts.space.max_size) + " in one segment",
                              Count(facts.space.inodes, "segment"),
                              Bytes(facts.space.bytes) + " in all"};
  out.Headline("Out of System V shared memory");
  out.SayAt(out.call().site, "{} allows {}, and /dev/shm is not involved. {} was asked for at",
            kSettings[limit], allowed[limit], Bytes(out.call().size));
  if (out.finding.Is(causes::kShmOutside))
    out.Say("Most of what is in use was not made by this job.");
  if (out.held()) TellOfTopHolder(out);
  out.Advise(fmt::format("{} {} raised.",
                         facts.limit == SystemVFull::Limit::kOneSegment
                             ? "Have"
                             : "Remove unused segments (`ipcs -m`, `ipcrm`), or have",
                         kSettings[limit]));
}

void Tell(const Overcommit& facts, Words& out) {
  const Promise& promise = facts.promise;
  out.Summarise("/dev/shm was overcommitted: {} {} ({} in)", out.blame.Who(out.call().process),
                facts.bus_error ? "was killed by SIGBUS" : "died, probably of SIGBUS",
                Duration(out.call().time));
  out.SayAt(out.call().site, "With {} of {} free, a segment was sized to {}{} at",
            Bytes(promise.space.free_bytes), Bytes(promise.space.bytes), Bytes(promise.size),
            promise.job_total > promise.size
                ? fmt::format(" ({} with the job's others)", Bytes(promise.job_total))
                : "");
  out.Say("{} reserves nothing: touching a page that has no room is a bus error.",
          CallName(promise.call));
  if (const auto library = LibraryInNeed(out))
    return AdviseSize(*library, std::max(promise.job_total, promise.size), out);
  out.Advise("Share less at once, and size segments with posix_fallocate, which fails cleanly.");
  out.Otherwise(kEnlargeShm);
}

void Tell(const Orphans& facts, Words& out) {
  const Holder& top = out.top();
  const Process& creator = out.blame.process(top.process);
  const bool system_v = facts.store.device == format::kSystemVDevice;
  out.Summarise("The job left {} ({}) behind{}",
                Count(facts.total.count, system_v ? "System V segment" : "segment"),
                Bytes(facts.total.bytes), system_v ? "" : " in /dev/shm");
  out.SayAt(top.site, "{} {}, and nobody removed {} made at", out.blame.Who(top.process),
            Describe(creator.ending), Count(top.amount.count, top.what));
  AddRunnersUp(out, Order::kByBytes, facts.total.bytes);
  out.Say("{}", facts.store.left_verified
                    ? "That memory was still taken when the last process had ended."
                    : "The trace does not show whether anyone has cleaned up since.");
  out.finding.advice = Cure(top, creator, system_v);
}

void Tell(const NameTaken& /*facts*/, Words& out) {
  const NameHistory& history = out.refusal().history;
  out.Headline("A segment's name is taken");
  if (history.creator && !history.remover) {
    out.SayAt(out.top().site, "{} had already been made by {}, at", out.call().name,
              out.blame.Who(out.top().process));
    out.Advise(
        "Give each segment its own name, or let one process create it and the others attach.");
  } else {
    out.Say("No traced process made {}: it is left from an earlier run, or belongs to another job.",
            out.call().name);
    out.Advise("Remove it if nothing uses it, and put the pid or the job's id in such names.");
  }
  out.SayAt(out.call().site, "The failing call came from");
}

void Tell(const RemovedOutside& facts, Words& out) {
  out.Headline("A segment was removed from outside");
  out.SayAt(out.top().site, "No traced process removed {}, which {} made at", out.call().name,
            out.blame.Who(out.top().process));
  out.SayAt(out.call().site, "The failing call came from");
  if (!facts.all_seen)
    out.Say("Part of the job is missing from the trace, and may have removed it.");
  out.Advise(
      "Find what cleans /dev/shm: systemd-logind at logout (RemoveIPC=no), or a Slurm epilog.");
}

void Tell(const SenderExited& facts, Words& out) {
  const std::array<std::string, 4> losses = {
      "A queue carries only an address, from which the fd has to be fetched.",
      "It is torch_shm_manager, which the file_system strategy depends on.",
      "Once it was gone, its torch_shm_manager removed the segments and left too.",
      out.call().name + " was removed with it."};
  const Ending& ending = out.blame.process(facts.sender).ending;
  out.Headline("The sender is gone");
  out.SayAt(out.call().site, "The sender ({}) {} before what it shared was received at",
            out.blame.Who(facts.sender), Describe(ending));
  out.Say("{}", losses[static_cast<size_t>(facts.lost)]);
  out.Advise(ending.failed()
                 ? "Find out why the sender died: this failure only follows from that."
                 : "Keep the sender alive until all is received: have it wait on an Event.");
}

}  // namespace gputrace
