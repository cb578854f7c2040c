// Full disks, pools and stray processes, in words.
#include <algorithm>

#include "tools/diagnose/advice.h"
#include "tools/diagnose/endings/facts.h"
#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/hang/facts.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

constexpr size_t kFoldersTold = 3;
// A folder with less would not have saved the job by being elsewhere.
constexpr uint64_t kTellingFolderShare = 10;

// A folder that a library chooses, by its default path or by the variable that is set to it.
struct MovableFolder {
  std::string_view part;
  const char* variable;
};

// The first that fits is the setting.
constexpr auto kMovableFolders = std::to_array<MovableFolder>({
    {"/huggingface/", "HF_HOME"},
    {"", "HF_DATASETS_CACHE"},
    {"", "HF_HUB_CACHE"},
    {"/.cache/torch/", "TORCH_HOME"},
    {"/.triton/", "TRITON_CACHE_DIR"},
    {"/torchinductor_", "TORCHINDUCTOR_CACHE_DIR"},
    {"/ray/session_", "RAY_TMPDIR"},
    {"/wandb/", "WANDB_DIR"},
    {"/.cache/", "XDG_CACHE_HOME"},
});

// Caches lie deep in folders that are named by hashes.
std::string Shortened(const std::string& folder) {
  constexpr size_t kLongest = 64;
  const size_t end = folder.size() > kLongest ? folder.rfind('/', kLongest) : 0;
  return end == 0 || end == std::string::npos ? folder : folder.substr(0, end) + "/...";
}

std::string AdviseOnFolder(const Words& out, const std::string& folder, StackId stack) {
  const auto value_of = [&](const char* variable) {
    return VariableAt(out.process(), variable, out.call().time).value;
  };
  const auto leads_here = [&](const char* variable) {
    return !value_of(variable).empty() && folder.starts_with(value_of(variable));
  };
  const auto move = [&](const char* variable) {
    return leads_here(variable) ? fmt::format("{} is {}: set it to a folder on a disk with room.",
                                              variable, value_of(variable))
                                : fmt::format("Set {} to a folder on a disk with room.", variable);
  };
  // A cache for all of a user's programs may hold one that has a variable of its own.
  for (const MovableFolder& row : kMovableFolders) {
    if (leads_here(row.variable) && &row != &kMovableFolders.back()) return move(row.variable);
  }
  for (const MovableFolder& row : kMovableFolders) {
    if (leads_here(row.variable) ||
        (!row.part.empty() && folder.find(row.part) != std::string::npos))
      return move(row.variable);
  }
  const bool temporary = std::ranges::any_of(out.blame.FramesOf(stack), [](const Frame& frame) {
    return frame.file.ends_with("/tempfile.py");
  });
  const std::string temporaries = value_of("TMPDIR").empty() ? "/tmp" : value_of("TMPDIR");
  if (folder.starts_with(temporaries) &&
      (temporary || folder.substr(temporaries.size()).starts_with("/tmp")))
    return move("TMPDIR");
  return "";
}

}  // namespace

void Tell(const FullDisk& facts, Words& out) {
  const DiskSpace& disk = *out.scene().disk;
  const bool inodes = out.finding.Is(causes::kDiskInodes);
  const bool quota = out.finding.Is(causes::kDiskQuota);
  const Order order = inodes ? Order::kByCount : Order::kByBytes;
  const std::string name = disk.mount.empty() ? "A disk" : "The disk at " + disk.mount;
  if (!inodes && !quota && disk.used_bytes + out.call().size < disk.bytes / 4 * 3) {
    out.Headline(fmt::format("{} refused, although {} of it is free", name,
                             Bytes(disk.bytes - disk.used_bytes)));
    out.SayAt(out.call().site, "{} was refused at",
              out.call().name.empty() ? "It" : out.call().name);
    return out.Advise(
        "One part of it may be full: a folder with millions of entries on ext4, metadata on btrfs "
        "(`btrfs filesystem usage`), or one target on Lustre (`lfs df`).");
  }
  out.Headline(name + (inodes ? " is out of inodes" : quota ? " has met your quota" : " is full"));

  const uint64_t used = inodes ? disk.inodes - disk.free_inodes : disk.used_bytes;
  const uint64_t own = Weight(facts.written, order);
  const std::string written = inodes ? "made " + Count(own, "file") : "wrote " + Bytes(own);
  if (quota || disk.bytes == 0) {
    out.Say("This job {} there{}.", written,
            quota ? ", and your other files count too. `df` does not show a quota" : "");
  } else if (Less(used, own) < used / 100) {
    out.Say("This job {} there, which is all that it holds.", written);
  } else {
    out.Say("{} are in use. This job {}, and {} there before or came from others.",
            inodes ? fmt::format("All {} inodes", Count(disk.inodes))
                   : fmt::format("{} of {}", Bytes(used), Bytes(disk.bytes)),
            written, inodes ? Count(Less(used, own)) + " were" : Bytes(Less(used, own)) + " was");
  }
  if (inodes) out.Say("`df -h` looks fine: see `df -i`.");
  size_t told = 0;
  for (const Holder& holder : out.finding.holders) {
    if (told++ == kFoldersTold || Weight(holder.amount, order) * kTellingFolderShare < own) break;
    out.SayAt(holder.site, "{} ({}) in {}, from", Count(holder.amount.count, "file"),
              Bytes(holder.amount.bytes), Shortened(holder.example));
  }
  if (!out.held() || !SameSite(out.top().site, out.call().site)) {
    out.SayAt(out.call().site, "{}{} at",
              out.call().name.empty() ? "It was refused" : out.call().name + " was refused",
              out.call().size > (1 << 20) ? " " + Bytes(out.call().size) : "");
  }

  const bool by_job = own + out.call().size >= used / kTellingFolderShare || quota;
  const bool held = out.held() && by_job;
  const std::string setting = AdviseOnFolder(out, held ? out.top().example : out.call().name,
                                             held ? out.top().stack : out.call().stack);
  if (!setting.empty()) {
    out.Advise(setting);
  } else if (held && inodes) {
    out.Advise("Write fewer, larger files, such as shards, or write them to another disk.");
  } else if (held && out.top().amount.count > 2) {
    out.Advise("Keep only the latest of those files, or write them to a disk with room.");
  } else {
    out.Advise("Write to a disk with room.");
  }
  if (!by_job || quota) out.Otherwise("remove what you no longer need there");
}

void Tell(const PoolRefused& facts, Words& out) {
  const bool xla =
      out.top().owner == "xla" || facts.raised.message.starts_with("RESOURCE_EXHAUSTED");
  const std::string owner = xla ? "XLA" : OwnerName(out.top().owner);
  out.Summarise("Out of GPU memory inside the pool of {}: the driver refused nothing {}", owner,
                out.WhoAndWhen());
  out.SayAt(out.call().site, "It raised {} at", Describe(facts.raised));
  out.SayAt(out.top().site, "The pool has {}{}, taken at", Bytes(facts.pool),
            facts.capacity == 0 ? "" : fmt::format(" of the card's {}", Bytes(facts.capacity)));
  out.Say("What lies inside the pool is not traced{}.",
          xla ? ": jax.profiler.save_device_memory_profile() shows it" : "");
  // The context and other libraries need the last of a card.
  constexpr double kMostOfCard = 0.95;
  const uint64_t unused =
      Less(static_cast<uint64_t>(static_cast<double>(facts.capacity) * kMostOfCard), facts.pool);
  if (unused < facts.capacity / 20 || facts.capacity == 0)
    return out.Advise(
        "The pool has all that it can get: use a smaller batch, or keep fewer arrays alive.");
  out.Advise(fmt::format("{}, which gives it up to {} more.",
                         xla ? "Set XLA_PYTHON_CLIENT_MEM_FRACTION=0.95" : "Raise the pool's limit",
                         Bytes(unused)));
  out.Otherwise("use a smaller batch");
}

void Tell(const Strays& facts, Words& out) {
  const bool one = facts.processes.size() == 1;
  const bool gpu = out.finding.Is(causes::kHoldsGpu);
  std::vector<uint32_t> pids;
  for (const ProcessId id : facts.processes) {
    if (!facts.running || out.blame.process(id).ending.traced_on())
      pids.push_back(out.blame.process(id).pid);
  }
  const Process& owner = out.blame.process(facts.owner);
  out.Summarise("{} outlived {}, and {} {} of {}{} in use", Count(facts.processes.size(), "worker"),
                out.blame.Who(facts.owner),
                !facts.running ? "kept"
                : one          ? "keeps"
                               : "keep",
                Bytes(facts.bytes), facts.inherited ? "its " : "",
                gpu ? "GPU memory" : "shared memory");
  if (!facts.running) out.Summarise(" for {}", Duration(facts.outlived));
  out.Say("It {}{}, {} in.", Describe(owner.ending),
          owner.FatalException() != nullptr ? " after " + Describe(*owner.FatalException()) : "",
          Duration(owner.ending.time));
  out.SayAt(out.top().site, "{} {} {} started at", one ? "Pid" : "Pids", fmt::join(pids, ", "),
            one ? "was" : "were");
  if (!out.finding.waits.empty()) TellWhereItStands(out.finding.waits[0], out);
  if (facts.inherited)
    out.Say(
        "A forked worker keeps its parent's GPU files open, and `nvidia-smi` lists no process for "
        "that memory.");
  const char* prevention =
      facts.inherited ? "start workers with spawn or forkserver, or before the first use of CUDA"
                      : "have workers end with their parent, as prctl(PR_SET_PDEATHSIG) does";
  if (facts.running)
    out.Advise(fmt::format("Run `kill {}` on {}.", fmt::join(pids, " "), owner.host));
  out.Advise(fmt::format("{}, {}.", facts.running ? "Next time" : "So that nobody has to kill them",
                         prevention));
}

}  // namespace gputrace
