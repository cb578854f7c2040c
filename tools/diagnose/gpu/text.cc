// What befell a call to a GPU, in words.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "tools/diagnose/advice.h"
#include "tools/diagnose/gpu/facts.h"
#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// With under a tenth in use, a card holds no more than contexts and a display.
constexpr uint64_t kEmptyShare = 10;
constexpr uint64_t kExclusiveMode = 3;  // NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
constexpr uint64_t kProhibitedMode = 2;

constexpr const char* kSetDevice =
    "Call torch.cuda.set_device(local_rank) before anything touches CUDA, and load checkpoints "
    "with map_location=\"cpu\".";

constexpr const char* kSetDeviceInThread =
    "Call torch.cuda.set_device(local_rank) in that thread too, or name the device in full: a new "
    "thread starts on GPU 0, whatever the thread that made it has set.";
constexpr const char* kLiftAddressLimit =
    "Lift the limit with `ulimit -v unlimited`. To bound the job's RAM, use a cgroup, as Slurm's "
    "--mem and Docker's --memory do.";

std::string Wanted(const Failure& failure) {
  if (ResourceId(failure.resource) == resources::kGpuRange && failure.size != 0)
    return fmt::format("reserve {} of addresses", Bytes(failure.size));
  if (failure.size != 0) return "get " + Bytes(failure.size);
  const ResourceId resource(failure.resource);
  if (resource == resources::kContext || failure.call == "cudaSetDevice") return "make a context";
  if (resource == resources::kGpuModule) return "load its kernels";
  if (resource == resources::kEvent) return "make an event";
  if (resource->provider != Resource::Provider::kCuda) return "run " + failure.call;
  return fmt::format("make a {}", resource->name.substr(resource->name.find('-') + 1));
}

// "15 tensors (2 MiB each)"
std::string Pieces(const Holder& holder, std::string_view what) {
  const std::string size = CommonSize(holder);
  return Count(holder.amount.count, what) + (size.empty() ? "" : " (" + size + ")");
}

// For the start of a sentence. Names of libraries keep their own case.
std::string Sentence(std::string name) {
  if (name.find(' ') != std::string::npos) name[0] = absl::ascii_toupper(name[0]);
  return name;
}

// The environment tells only what was asked for: PyTorch reads it once, and has calls that override
// it.
bool AsksForExpandableSegments(const Process& process, Time time) {
  return std::ranges::any_of(
      std::array{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}, [&](const char* name) {
        return VariableAt(process, name, time).value.find("expandable_segments:True") !=
               std::string::npos;
      });
}

constexpr const char* kNotInForce =
    "The environment asks for expandable segments, but PyTorch was not using them: set the "
    "variable before torch is imported, and do not turn them off afterwards.";

void TellOfLiveMemory(const GpuEvidence& e, Words& out) {
  if (out.finding.step) {
    TellOfStep(e, out);
    if (e.cache_emptied)
      out.Say("empty_cache() would not help: PyTorch had already emptied its cache.");
  } else {
    if (out.held()) {
      out.SayAt(out.top().site, "{} is still in use, in {} from", Bytes(out.top().amount.bytes),
                Pieces(out.top(), e.live_owner == kPyTorch ? "tensor" : "block"));
    }
    out.Advise(out.finding.pattern == Pattern::kLeak
                   ? "They piled up as the job ran: free each one when you are done with it."
                   : "Free what you no longer need, or work in smaller pieces.");
  }
  if (const uint64_t others = BytesIn(e.table, kOtherProcesses); others > e.shortfall) {
    out.Say("Processes outside this job held {}, which would have been enough for this request.",
            Bytes(others));
  }
}

void TellOfObjects(const GpuEvidence& e, Words& out) {
  const Holder& top = out.top();
  out.SayAt(top.site, "{} were never destroyed. They take up to {}, and come from",
            Count(top.amount.count, top.what), Bytes(e.objects_bytes));
  out.Say("The request that failed is not the cause.");
  out.Advise(std::string(top.resource->cure));
}

void TellOfAddresses(Words& out) {
  out.Say(
      "CUDA says \"out of memory\", but the card is not full: `ulimit -v` allows the process {} of "
      "addresses, and CUDA reserves far more of them than it uses.",
      Bytes(out.scene().limits.address_space));
  out.Advise(kLiftAddressLimit);
}

void TellOfFlush(const GpuEvidence& e, Words& out) {
  out.Say(
      "PyTorch then gave its idle cache back and asked again. That costs time, but raises no "
      "error.");
  if (!e.fits_expanded(false)) return;
  out.Advise(AsksForExpandableSegments(out.process(), e.failure.time)
                 ? kNotInForce
                 : "If it happens often, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.");
}

// A MemPool's segments look like any others here, so each advice has a cure that fits both.
void TellOfCallBesideCache(const GpuEvidence& e, Words& out) {
  const bool stream = ResourceId(e.failure.resource) == resources::kStream;
  out.Say("{} memory outside PyTorch's cache and cannot use what lies idle in it.",
          stream                ? "A stream takes"
          : e.asker == kPyTorch ? "This call takes"
                                : Sentence(OwnerName(e.asker)) + " allocates");
  out.Advise(e.asker == kNcclOwner
                 ? "Run one collective before training, or call torch.cuda.empty_cache() first."
             : stream ? "Make a stream or run one collective before training, or call "
                        "torch.cuda.empty_cache() first."
                      : "Call torch.cuda.empty_cache() first, and delete any torch.cuda.MemPool "
                        "that you are done with, which keeps its part of the cache.");
}

void TellOfIdleCache(const GpuEvidence& e, Words& out) {
  if (e.flushed()) return TellOfFlush(e, out);
  const CardUser& user = e.user;
  if (out.held()) {
    out.SayAt(out.top().site, "{} of the idle cache was first needed at",
              Bytes(out.top().amount.bytes));
  }
  if (user.captured > user.releasable + user.pool_idle) {
    out.Say("CUDA graphs own {} of it, and keep that for as long as they exist.",
            Bytes(user.captured));
    out.Advise("Delete the graphs that you no longer replay, or let them share one pool.");
  } else if (user.pool_idle > user.releasable &&
             (e.live_owner != kPyTorch || user.live + user.idle != 0)) {
    out.Say("A stream-ordered pool keeps what is freed into it, and lends it to nothing else.");
    out.Advise("Trim the pool first (cudaMemPoolTrimTo), or lower its release threshold.");
  } else if (e.failure.cache_kept) {
    out.Say(
        "PyTorch did not give its idle cache back: it cannot while it captures a CUDA graph or "
        "allocates from a MemPool.");
    out.Advise(
        "Call torch.cuda.empty_cache() just before the capture, or the use of the pool, begins.");
  } else if (e.for_tensor()) {
    out.Say(
        "PyTorch had already emptied its cache, so what still lies idle is probably in a private "
        "pool.");
    out.Advise("Delete each torch.cuda.MemPool or CUDA graph when you are done with it.");
  } else if (user.stranded.count > 1 && user.stranded.bytes >= user.releasable / 2) {
    out.Say(
        "PyTorch made {} of it anew while like blocks lay idle: a block is cached for the stream "
        "that asked for it, and no other stream or library can use it.",
        Bytes(user.stranded.bytes));
    out.Advise(
        "Make one stream and reuse it for that line, or call torch.cuda.empty_cache() when you are "
        "done with each stream.");
  } else {
    TellOfCallBesideCache(e, out);
  }
}

void TellOfFragmentation(const GpuEvidence& e, Words& out) {
  out.Say(
      "{} is idle, but in pieces of at most {}. A segment cannot be released while one tensor "
      "lives in it.",
      Bytes(e.pinned_idle()), Bytes(e.user.largest_free));
  if (out.held()) {
    out.SayAt(out.top().site, "{} of that is held in place by {} from",
              Bytes(out.top().amount.bytes), Pieces(out.top(), "tensor"));
  }
  if (!e.fits_expanded(true)) {
    if (!e.expandable)
      out.Say(
          "Expandable segments would not help: replayed with them, the same requests do not fit "
          "either.");
    return out.Advise(
        "Make long-lived tensors before the temporary ones, or keep them on the CPU.");
  }
  out.Say("Replayed with expandable segments, the same requests fit in about {}.",
          Bytes(e.user.expanded_in_use + e.failure.size));
  out.Advise(AsksForExpandableSegments(out.process(), e.failure.time)
                 ? kNotInForce
                 : "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.");
}

void TellOfOversized(const GpuEvidence& e, Words& out) {
  out.Say("This one request is {}.", e.failure.size > e.table.capacity
                                         ? "larger than the card: freeing memory would not help"
                                         : "for most of the card");
  out.Advise(
      "Check the shapes on that line (a broadcast, an attention matrix), and work in chunks.");
}

void TellOfMemoryFraction(const GpuEvidence& e, Words& out) {
  out.Say(
      "PyTorch refused this itself, at {} reserved, and never asked the driver: it has been given "
      "a limit.",
      Bytes(e.user.live + e.user.idle));
  out.Advise(
      "Raise or remove torch.cuda.set_per_process_memory_fraction(), or "
      "per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF.");
}

Time FirstAllocationBy(std::string_view owner, const Words& out) {
  Time first = out.call().time;
  const Account* memory = FindAccount(out.process(), resources::kGpuMemory);
  if (memory == nullptr) return first;
  for (const Tally& tally : memory->tallies) {
    if (out.blame.OriginOf(tally.stack).owner == owner) first = std::min(first, tally.since);
  }
  return first;
}

void TellOfOtherLibrary(const GpuEvidence& e, Words& out) {
  const std::string& owner = e.library.owner;
  if (out.held()) {
    out.SayAt(out.top().site, "{} took {}{} at", Sentence(OwnerName(owner)),
              Bytes(out.top().amount.bytes),
              e.live_owner == kPyTorch ? ", which PyTorch can neither see nor use," : "");
  }
  static const std::map<std::string_view, const char*> kPoolCures = {
      {"cupy", "Call cupy.get_default_memory_pool().free_all_blocks(), or limit that pool."},
      {"dali",
       "Call nvidia.dali.backend.ReleaseUnusedMemory() when a pipeline is done: DALI's pool never "
       "shrinks by itself, and empty_cache() does not reach it."},
      {"rmm",
       "Bound its pool with rmm.reinitialize(pool_allocator=True, maximum_pool_size=...), or let "
       "PyTorch share it through rmm.allocators.torch."},
      {kNcclOwner, "Make fewer process groups: each has buffers of its own."}};
  out.Advise(owner == "xla"
                 ? AdviseXlaPool(out.process(), e.failure.time, FirstAllocationBy(owner, out))
             : kPoolCures.contains(owner) ? kPoolCures.at(owner)
                                          : "Free what it no longer needs, or limit its pool.");
}

void TellOfOtherProcess(const GpuEvidence& e, Words& out) {
  const uint64_t others = BytesIn(e.table, kOtherProcesses);
  const bool most = others * 2 > e.table.capacity - e.free_bytes;
  out.Say("Processes outside this job held {}. {}", Bytes(others),
          most ? "Your code is not the cause." : "Without them, this request would have fitted.");
  out.Advise(
      fmt::format("Look at `nvidia-smi` on {}: end what is left from an earlier run, or ask for a "
                  "card of your own.",
                  e.table.host));
}

void TellOfStrayRanks(const GpuEvidence& e, Words& out) {
  const bool strays = !e.strays.empty();
  const size_t count = e.crowd().size();
  if (out.held()) {
    out.SayAt(out.top().site, "{} of this job {} this card{}. The first touch by {} was at",
              Count(count, strays ? "process" : "other process"), count == 1 ? "uses" : "use",
              !strays      ? " too"
              : count == 1 ? " in place of its own"
                           : " in place of their own",
              out.blame.Who(out.top().process));
  }
  const bool by_thread = out.held() && IsOfOwnThread(out.blame.ledger(), out.top().stack);
  out.Advise(out.process().visible_devices <= 1
                 ? "Start fewer processes for each card, or make more cards visible to them."
             : by_thread ? kSetDeviceInThread
                         : kSetDevice);
}

void TellOfUnexplained(const GpuEvidence& e, Words& out) {
  if (!e.table.measured) {
    out.Say("What was traced does not fill the card, and nothing measured the rest.");
    return out.Advise(
        "Run again under `gputrace run`, whose monitor asks NVML who else is on the card.");
  }
  if (e.untraced > e.free_bytes) {
    out.Say("{} is in use that the trace cannot account for.", Bytes(e.untraced));
    if (out.process().began_mid_life)
      return out.Advise("Trace it from its start, to see what took that memory.");
    return out.Advise(AdviseLazyLoading(out.process(), e.failure.time));
  }
  const bool empty = e.free_bytes >= e.table.capacity - e.table.capacity / kEmptyShare;
  out.Say(
      "The card {}: {} of {} was free. That points at the driver or the node, and not at your "
      "code.",
      empty ? "was empty" : "had room", Bytes(e.free_bytes), Bytes(e.table.capacity));
  if (const uint64_t errors = out.blame.ledger().cards[e.scene.card].ecc_errors)
    out.Say("It has had {}.", Count(errors, "uncorrected ECC error"));
  if (const uint64_t limit = out.scene().limits.address_space) {
    out.Say("`ulimit -v` allows {}, and CUDA reserves a great deal of address space.",
            Bytes(limit));
  }
  out.Advise(fmt::format(
      "Exclude the node ({}) for now, and have its administrator look for Xid errors in dmesg.",
      e.table.host));
}

void TellOfCall(Words& out) {
  out.Summarise("{} failed with {} {}", out.call().call, out.call().error, out.WhoAndWhen());
  out.SayAt(out.call().site, "");
}

}  // namespace

void Tell(const GpuEvidence& facts, Words& out) {
  static const std::map<const Cause*, void (*)(const GpuEvidence&, Words&)> kTellers = {
      {&causes::kLiveMemory, TellOfLiveMemory},
      {&causes::kIdleCache, TellOfIdleCache},
      {&causes::kFragmentation, TellOfFragmentation},
      {&causes::kOversized, TellOfOversized},
      {&causes::kMemoryFraction, TellOfMemoryFraction},
      {&causes::kOtherLibrary, TellOfOtherLibrary},
      {&causes::kOtherProcess, TellOfOtherProcess},
      {&causes::kStrayRanks, TellOfStrayRanks},
      {&causes::kLeakedHandles, TellOfObjects},
      {&causes::kGpuAddresses, [](const GpuEvidence&, Words& words) { TellOfAddresses(words); }},
      {&causes::kGpuUnexplained, TellOfUnexplained}};
  const bool room = out.finding.Is(causes::kMemoryFraction) ||
                    out.finding.Is(causes::kGpuAddresses) ||
                    (out.finding.Is(causes::kGpuUnexplained) && facts.free_bytes > facts.untraced);
  const std::string verdict = out.finding.step ? VerdictOnStep(facts, out) : "";
  out.Summarise(
      "GPU {} {}: {} {}{}", facts.table.device,
      room                                       ? "reports \"out of memory\""
      : out.finding.severity != Severity::kError ? "ran out of memory"
                                                 : "is out of memory",
      verdict.empty() ? OwnerName(facts.asker) + " could not " + Wanted(facts.failure) : verdict,
      out.WhoAndWhen(), out.WhatFollowed());
  out.SayAt(out.call().site, "");
  kTellers.at(out.finding.cause)(facts, out);
}

void Tell(const OutOfPinned& facts, Words& out) {
  out.Summarise("Out of pinned host memory: {} could not get {} {}{}", out.call().call,
                Bytes(out.call().size), out.WhoAndWhen(), out.WhatFollowed());
  out.SayAt(out.call().site, "");
  out.Say(
      "CUDA says \"out of memory\", but the GPU is not the cause: this call locks pages of the "
      "host's RAM.");
  if (out.call().size <= facts.held && out.held()) {
    out.SayAt(out.top().site, "The process had {} pinned already, {} of it from", Bytes(facts.held),
              Bytes(out.top().amount.bytes));
  }
  // Rounding is the cause if it wastes a sixth, and what one more tensor would take.
  const uint64_t waste = facts.in_tensors != 0 ? Less(facts.cached, facts.in_tensors) : 0;
  const bool rounded =
      waste >= facts.cached / 6 && waste >= out.call().size / 2 && waste <= facts.cached / 2;
  if (rounded) {
    out.Say("The tensors in it take only {}.", Bytes(facts.in_tensors));
    return out.Advise(
        "PyTorch rounds each pinned tensor up to a power of two. Pin one buffer and slice it, or "
        "where your PyTorch has it set PYTORCH_ALLOC_CONF=pinned_max_round_threshold_mb:1.");
  }
  if (facts.cached != 0 && facts.in_tensors == 0) {
    return out.Advise(
        "Pin less at once (pin_memory=False, a lower prefetch_factor). PyTorch rounds each pinned "
        "tensor up to a power of two, so slicing one buffer can also save up to half.");
  }
  out.Advise(
      "Pin less at once (pin_memory=False, a lower prefetch_factor), or give the job more RAM.");
}

void Tell(const OutOfUnknownCard& /*facts*/, Words& out) {
  TellOfCall(out);
  if (out.finding.Is(causes::kGpuAddresses)) return TellOfAddresses(out);
  out.Say(
      "It had no context yet, so no card is known to be full. That points at the driver or the "
      "node.");
  out.Advise("Try another node, and have this one's administrator look for Xid errors in dmesg.");
}

void Tell(const ApiError& facts, Words& out) {
  TellOfCall(out);
  const GpuStatus status = facts.status != nullptr ? *facts.status : GpuStatus();
  if (status.advice != nullptr) out.Advise(status.advice);
  if (status.of_kernel) out.Advise(AdviseLaunchBlocking(out.process(), out.call().time));
  if (out.finding.Is(causes::kCudnnError))
    out.Advise(AdviseCudnnLog(out.process(), out.call().time));
  if (out.scene().card == nullptr) return;
  const Card& card = out.blame.ledger().cards[out.scene().card->card];
  if (card.compute_mode == kExclusiveMode)
    out.Say("The card is in exclusive mode, and takes one process at a time.");
  if (card.compute_mode == kProhibitedMode)
    out.Say("The card's compute mode prohibits all contexts.");
  if (card.ecc_errors != 0)
    out.Say("The card has had {}.", Count(card.ecc_errors, "uncorrected ECC error"));
}

void Tell(const HandleMisuse& facts, Words& out) {
  const Misuse& misuse = facts.misuse;
  const Site creator = out.blame.SiteOf({out.call().process, misuse.creator});
  out.SayAt(out.call().site, "");
  if (misuse.kind == Misuse::Kind::kDestroyedBefore) {
    const Time since = misuse.time - misuse.destroyed;
    out.Summarise("A {} was destroyed twice, by {}", misuse.what, misuse.call);
    out.SayAt(creator, "The last one at that address was destroyed {} before, and came from",
              since < kMillisecond ? "just" : Duration(since));
    out.Advise(
        "Give each handle one owner, and set it to null once it is destroyed. Look for a copied "
        "wrapper object, or a clean-up that runs on two paths.");
  } else if (misuse.kind == Misuse::Kind::kOtherType) {
    out.Summarise("{} was given a {}", misuse.call, misuse.what);
    out.SayAt(creator, "That came from");
    out.Advise("Destroy it with the function that matches the one that created it.");
  } else {
    out.Summarise("{} was given a handle that is not live", misuse.call);
    out.Say("{} was never created, or was destroyed long before.", out.call().name);
    out.Advise(
        "Check that its creation succeeded, that the variable is initialised, and that nothing "
        "else destroys it.");
  }
  out.Summarise(" {}", out.WhoAndWhen());
  if (facts.none_created)
    out.Say("No creation at all was seen, so the process may make its handles out of sight.");
  if (misuse.repeats > 1) out.Say("It happened {} there.", Count(misuse.repeats, "time"));
  if (facts.crashed) {
    out.Say("Soon after, the process {}.", Describe(out.process().ending));
  } else if (!facts.none_created) {
    out.Say("That can damage the heap, and crash the job anywhere later.");
  }
}

void Tell(const StrayContexts& facts, Words& out) {
  out.Summarise("{} on GPU {}, which is another rank's card",
                Count(facts.total.count, "stray context"), facts.device);
  out.SayAt(out.top().site, "The first touch by {} was at", out.blame.Who(out.top().process));
  out.Say("A context takes hundreds of MiB from the card for as long as its process lives.{}",
          facts.total.bytes == 0
              ? ""
              : fmt::format(" Stray data took another {}.", Bytes(facts.total.bytes)));
  out.Advise(facts.by_thread ? kSetDeviceInThread : kSetDevice);
}

}  // namespace gputrace
