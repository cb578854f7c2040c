// Growth, in words.
#include <algorithm>

#include "tools/diagnose/forecast.h"
#include "tools/diagnose/growth/facts.h"
#include "tools/diagnose/host/heap_holders.h"
#include "tools/diagnose/host/host_split.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/diagnose/limits/thread_cure.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

constexpr size_t kOtherHeapHolders = 2;
constexpr uint64_t kOtherHeapHolderShare = 10;

// If a variable keeps it, the user needs no word of allocators.
bool HasVariable(const Holder& holder) {
  return holder.kept_by && holder.kept_by->keeper.how != inspect::How::kNative;
}

bool IsAcquitted(const Words& out) {
  const KeptBy* kept = out.held() ? out.top().kept_by.get() : nullptr;
  return kept != nullptr && kept->acquittal != KeptBy::Acquittal::kNone;
}

bool HasEnd(const Rise& rise, const Words& out) {
  return rise.excuse != Excuse::kNone || IsAcquitted(out);
}

std::string_view Describe(Excuse excuse) {
  if (excuse == Excuse::kHelper) return "It is a helper program's, which gives it back as it ends.";
  if (excuse == Excuse::kGivenBack)
    return "The job then gave it back and went on, so it matters only if that phase gets longer.";
  return "It then stopped growing. If that line did not load something on purpose, it leaks for as "
         "long as it runs.";
}

void TellOfOutlook(const Rise& rise, std::string_view subject, Words& out) {
  if (rise.excuse != Excuse::kNone) {
    // Its keeper tells why.
    if (!IsAcquitted(out)) out.Say("{}", Describe(rise.excuse));
    return;
  }
  if (!out.finding.forecast) return;
  // Only if the process gained much besides.
  if (const HostSplit& split = rise.split; split.total() / 5 * 4 > rise.amount.bytes)
    out.Say("In that time the process grew by {}: {}.", Bytes(split.total()), Describe(split));
  out.Say("{}", Describe(*out.finding.forecast, subject));
}

std::string CureOfPileUp(const PileUp& facts, const Words& out) {
  const Holder& top = out.top();
  if (IsThread(top.resource)) return ThreadCure(out.blame, top);
  if (top.what == kSharedTensor)
    return "Keep tensor.clone() or tensor.tolist(), not the shared tensor itself.";
  if (top.resource != resources::kTensor || !facts.extended) return std::string(top.resource->cure);
  return "Each step replaces it with a larger one. Move each piece to the CPU and join them once, "
         "or keep only the last few.";
}

// The pipes, semaphores and threads that come with each worker.
void TellOfWorkersThings(Words& out) {
  std::set<std::string> things;  // A semaphore is a segment and a mapping.
  for (const Finding& effect : out.finding.effects) {
    if (!effect.Is(kinds::kLeak)) continue;
    for (const Holder& holder : effect.holders) {
      if (holder.amount.count >= out.top().amount.count / 2)
        things.insert(Count(holder.amount.count, holder.what));
    }
  }
  if (!things.empty()) out.Say("With them came {}.", fmt::join(things, ", "));
}

bool IsPyTorchs(const Holder& holder) {
  return holder.native && OwnerOf(holder.native->library) == kPyTorch;
}

// A package's blocks, such as NumPy's, belong to Python objects, and the user's line that makes
// them matters more than its allocator. NVIDIA's libraries have no objects.
bool IsOfObjects(const HeapGrowth& facts, const Holder& holder) {
  if (!holder.native || holder.native->interpreter) return true;
  const NativeCall& call = *holder.native;
  const std::string_view package = PackageOf(call.library);
  return IsStandardLibrary(call.library) ||
         (!facts.never_freed && !call.foreign && !package.empty() && package != "nvidia");
}

// ", kept by `losses`"
std::string ByVariable(const Holder& holder) {
  const bool named = HasVariable(holder) && holder.kept_by->keeper.users &&
                     holder.kept_by->keeper.how != inspect::How::kGarbage;
  return named ? fmt::format(", kept by `{}`", holder.kept_by->keeper.path) : "";
}

void TellWhoAllocates(const HeapGrowth& facts, Words& out) {
  const Holder& top = out.top();
  const uint64_t total = facts.rise.amount.bytes;
  const std::string part =
      top.amount.bytes * 20 >= total * 19 ? "It" : Bytes(top.amount.bytes) + " of it";
  const std::string blocks =
      facts.block_size != 0 ? ", in blocks of about " + Bytes(facts.block_size) : "";
  if (HasVariable(top)) {
    if (!top.kept_by->site || !SameSite(*top.kept_by->site, top.site))
      out.SayAt(top.site, "{} is made at", part);
  } else if (!top.native || top.native->interpreter) {
    out.SayAt(top.site, "{} is {}{}, from", part, top.native ? "Python's objects" : "malloc's",
              blocks);
  } else if (IsOfObjects(facts, top) && !PackageOf(top.native->library).empty()) {
    out.SayAt(top.site, "{} is made by {}{}, at", part, PackageOf(top.native->library), blocks);
  } else {
    const NativeCall& call = *top.native;
    const bool same = top.site.file == call.file && top.site.line == call.line;
    out.SayAt(top.site, "{} comes from {} in {}{}{}, {}", part, NativeFunction(call), call.library,
              call.version.empty() ? "" : ", version " + call.version, blocks,
              same ? "at" : "called from");
  }
  const std::vector<Holder>& holders = out.finding.holders;
  for (size_t i = 1; i < holders.size() && i <= kOtherHeapHolders; ++i) {
    const Holder& other = holders[i];
    if (other.amount.bytes < total / kOtherHeapHolderShare) break;
    if (HasVariable(top) && SameSite(other.site, top.site)) continue;
    const bool native = !IsOfObjects(facts, other) && !HasVariable(other);
    out.SayAt(other.site, "Another {} comes from{}", Bytes(other.amount.bytes),
              native ? " " + NativePlace(*other.native) + ", at" : "");
  }
}

void AdviseOnHeap(const HeapGrowth& facts, Words& out) {
  const Holder& top = out.top();
  const NativeCall call = top.native.value_or(NativeCall());
  if (IsPyTorchs(top)) {
    return out.Advise(
        "Keep loss.item() or x.detach(), not a tensor with its graph, and evaluate under "
        "torch.no_grad(). If the tensors are kept on purpose, bound how many.");
  }
  if (IsOfObjects(facts, top) && top.site.via == Site::Via::kThreadStart) {
    return out.Advise(
        "That line only started the library's thread, which makes its results. Find the list, "
        "dict or cache that keeps them, and bound or clear it.");
  }
  if (IsOfObjects(facts, top)) {
    return out.Advise(
        "Find the list, dict or cache that keeps what this line makes, and bound or clear it.");
  }
  out.Advise(
      call.line != 0 && !IsInstalled(call.library)
          ? fmt::format("Free what {}:{} allocates.", BaseName(call.file), call.line)
          : fmt::format("Unless the call hands over something for you to free, the leak is "
                        "inside {}. Try another version, and tell its makers of this function.",
                        BaseName(call.library)));
  out.Advise("Another malloc would not help: nothing frees these blocks.");
}

std::string_view PartOfHost(const Words& out) {
  if (out.finding.Is(causes::kPinned)) return "of pinned memory";
  if (out.finding.Is(causes::kShared)) return "of shared memory";
  if (out.finding.Is(causes::kMallocRetained)) return "freed but kept by malloc";
  if (out.finding.Is(causes::kHostUnexplained)) return "that the trace cannot explain";
  return out.top().what == kPythonArena ? "of small Python objects" : "of anonymous mappings";
}

std::string CureOfHostPart(const Words& out) {
  const Holder& top = out.top();
  if (top.what == kPythonArena) {
    return "Find the list, dict or cache that keeps objects from that line or near it, and bound "
           "it: "
           "deque(maxlen=N), a running sum, or a NumPy array. tracemalloc tells which objects they "
           "are.";
  }
  if (out.finding.Is(causes::kMapped)) {
    if (top.owner == kUserOwner || out.blame.OriginOf(top.stack).direct)
      return "Unmap each one when you are done with it, or reuse one.";
    return top.owner +
           " maps them itself: free what that line makes, or bound that library's pool or cache.";
  }
  if (out.finding.Is(causes::kPinned)) {
    if (top.owner != kPyTorch)
      return "Free each block with cudaFreeHost when you are done with it, or reuse one.";
    return "Do not keep pinned tensors: copy into one pinned buffer that you reuse. PyTorch also "
           "caches a freed block of each size, so pad batches to a few sizes, or set "
           "pin_memory=False.";
  }
  if (top.what == kSharedTensor) {
    return "Keep only what you need of each batch, as tensor.clone() or tensor.tolist(), and not "
           "the "
           "shared tensor itself.";
  }
  return top.resource == resources::kShm
             ? std::string(top.resource->cure)
             : "Close each mapping when you are done with it, or reuse one.";
}

void TellOfHostHolders(const HostGrowth& facts, Words& out) {
  const Holder& top = out.top();
  const bool arenas = top.what == kPythonArena;
  if (!arenas || !top.kept_by || !top.kept_by->site) {
    out.SayAt(top.site, "{} ({}) {}", Count(top.amount.count, top.what), Bytes(top.amount.bytes),
              arenas ? "became necessary while this line was making objects" : "piled up from");
    AddRunnersUp(out, Order::kByBytes, facts.held);
  }
  if (out.finding.Is(causes::kPinned))
    out.Say("Pinned memory is the host's, not the GPU's, and cannot be swapped.");
  if (out.finding.Is(causes::kShared))
    out.Say("Shared memory is RAM, and counts against the job's limit once, however many map it.");
  out.Advise(CureOfHostPart(out));
}

void TellOfUnexplained(const HostGrowth& facts, Words& out) {
  if (facts.sees_whole_heap) {
    out.Say(
        "It is in neither the heap nor a traced mapping. Thread stacks, a driver, direct system "
        "calls and writes to a privately mapped file all grow unseen.");
    return out.Advise("Compare two copies of /proc/PID/smaps, some minutes apart.");
  }
  const bool sampled = out.blame.process(facts.rise.process).heap.interval != 0;
  out.Say("The heap {}, so what is in use cannot be told from what malloc keeps.",
          sampled ? "could not all be seen" : "was not sampled");
  out.Advise(sampled ? "Trace it from its start, with gputrace first in LD_PRELOAD."
                     : "Run it again without GPUTRACE_HEAP=off.");
}

}  // namespace

void Tell(const PileUp& facts, Words& out) {
  const Rise& rise = facts.rise;
  const Holder& top = out.top();
  const bool sized = rise.amount.bytes != 0 && !IsThread(top.resource);
  const std::string what =
      Count(rise.amount.count, top.what) + (sized ? " (" + Bytes(rise.amount.bytes) + ")" : "");
  HasEnd(rise, out) ? out.Summarise("For a while, {} piled up", what)
                    : out.Summarise("Leak: {} and still growing", what);
  out.Summarise("{} ({})", ByVariable(top), out.blame.Who(rise.process));
  out.SayAt(top.site, "{} for {} without levelling off, {} from",
            rise.amount.count == 1 ? "It grew" : "They piled up", Duration(rise.span),
            facts.one_line ? "all" : "more than any other line's");
  if (!top.example.empty() && top.what != kSharedTensor) out.Say("One of them is {}.", top.example);
  std::string subject = rise.with_others ? "With the job's other growth, it" : "It";
  if (top.resource == resources::kProcesses) {
    TellOfWorkersThings(out);
    const auto& forecast = out.finding.forecast;
    if (forecast && forecast->resource != top.resource)
      subject = "What they take in " + Plural(forecast->resource->name);
  }
  TellOfOutlook(rise, subject, out);
  out.Advise(CureOfPileUp(facts, out));
}

void Tell(const AbandonedCommunicators& facts, Words& out) {
  out.Summarise("Leak: {} and still growing ({})",
                Count(out.top().amount.count, "NCCL communicator"),
                out.blame.Who(out.top().process));
  out.SayAt(out.top().site,
            "They are of the same ranks, and were used and then left open, all from");
  if (const NcclCost& cost = facts.last; cost.gpu_bytes != 0) {
    out.Say("The last took {} of GPU memory, {} of /dev/shm and {} on this rank.",
            Bytes(cost.gpu_bytes), Bytes(cost.shm_bytes), Count(cost.sockets, "socket"));
  }
  out.Advise(
      "Make the process group once, before the loop, or destroy each one with "
      "dist.destroy_process_group(group).");
}

void Tell(const HeapGrowth& facts, Words& out) {
  const Rise& rise = facts.rise;
  const Holder& top = out.top();
  const uint64_t total = rise.amount.bytes;
  HasEnd(rise, out) ? out.Summarise("For a while the heap grew, to about {}", Bytes(total))
                    : out.Summarise("The heap keeps growing: about {} so far", Bytes(total));
  if (top.amount.bytes * 2 > total && HasVariable(top)) {
    out.Summarise("{}", ByVariable(top));
  } else if (top.amount.bytes * 2 > total && !IsOfObjects(facts, top)) {
    out.Summarise(", from {}", BaseName(top.native->library));
  }
  out.Summarise(" ({})", out.blame.Who(rise.process));
  TellWhoAllocates(facts, out);
  const bool told_exactly = HasVariable(top) || facts.error < total / 100;
  out.Say("It piled up for {} without levelling off{}.{}", Duration(rise.span),
          facts.never_freed && !IsPyTorchs(top) && !HasVariable(top)
              ? ", and was not freed even at exit"
              : "",
          told_exactly ? ""
                       : " Sampling gives its size to within " + Percent(facts.error, total) + ".");
  if (facts.balanced && top.native) {
    out.Say(
        "{} balance: {} created and {} destroyed. They are not the leak.",
        OwnerOf(top.native->library) == kCudnnOwner ? "cuDNN's descriptors" : "cuBLAS's handles",
        Count(facts.balanced->created), Count(facts.balanced->destroyed));
  }
  facts.untouched ? out.Say("Most of it was never written to, and takes only address space.")
                  : TellOfOutlook(rise, "It", out);
  AdviseOnHeap(facts, out);
}

void Tell(const HostGrowth& facts, Words& out) {
  const Rise& rise = facts.rise;
  out.Summarise("{}: {} {} in {} ({})",
                HasEnd(rise, out) ? "For a while host memory grew" : "Host memory keeps growing",
                Bytes(rise.amount.bytes), PartOfHost(out), Duration(rise.span),
                out.blame.Who(rise.process));
  if (facts.retention) {
    Tell(*facts.retention, out);
  } else {
    out.held() ? TellOfHostHolders(facts, out) : TellOfUnexplained(facts, out);
  }
  TellOfOutlook(rise, rise.with_others ? "With its other processes, the job" : "It", out);
}

}  // namespace gputrace
