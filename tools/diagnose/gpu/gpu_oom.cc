// Puts a GPU's out-of-memory error into words, once its cause is chosen.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/advice.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/gpu_cause.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// With under a tenth in use, a card holds no more than contexts and a display.
constexpr uint64_t kEmptyShare = 10;

std::string Wanted(const Failure& failure) {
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
    "variable "
    "before torch is imported, and do not turn them off afterwards.";

std::string Sequel(const Finding& finding) {
  if (finding.severity == Severity::kNote) return ", and the job recovered";
  return finding.severity == Severity::kWarning ? ", though the job went on" : "";
}

class Case {
 public:
  Case(const Blame& blame, const Failure& failure)
      : blame_(blame),
        e_(blame, failure),
        card_(blame.ledger().cards[e_.scene.card]),
        finding_(BeginGpuFinding(blame, failure, causes::kGpuUnexplained)) {}

  Finding Explain() {
    const GpuCause cause = CauseOf(e_);
    const bool room = cause == GpuCause::kMemoryFraction ||
                      (cause == GpuCause::kUnexplained && e_.free_bytes > e_.untraced);
    finding_.summary =
        fmt::format("GPU {} {}: {} could not {} ({}, {} in){}", e_.table.device,
                    room                                    ? "reports \"out of memory\""
                    : finding_.severity != Severity::kError ? "ran out of memory"
                                                            : "is out of memory",
                    OwnerName(e_.asker), Wanted(e_.failure), blame_.Who(e_.failure.process),
                    Duration(e_.failure.time), Sequel(finding_));
    finding_.evidence = {{"", finding_.failure->site}};
    Tell(cause);
    finding_.card = e_.table;
    finding_.card->at_failure = true;
    finding_.card->holders.clear();
    if (!finding_.identity) finding_.identity.emplace();
    finding_.identity->cause = finding_.cause;
    return finding_;
  }

 private:
  void Tell(GpuCause cause) {
    switch (cause) {
      case GpuCause::kLiveMemory:
        return LiveMemory();
      case GpuCause::kIdleCache:
        return IdleCache();
      case GpuCause::kFlushedCache:
        return FlushedCache();
      case GpuCause::kFragmentation:
        return Fragmentation();
      case GpuCause::kOversized:
        return Oversized();
      case GpuCause::kOtherLibrary:
        return OtherLibrary();
      case GpuCause::kOtherProcess:
        return OtherProcess();
      case GpuCause::kStrayRanks:
        return StrayRanks();
      case GpuCause::kMemoryFraction:
        return MemoryFraction();
      case GpuCause::kUnexplained:
        return Unexplained();
    }
  }

  const Process& process() const { return blame_.process(e_.failure.process); }

  void Say(std::string text) { finding_.evidence.push_back({std::move(text)}); }

  // Says `text` of the first of `holders`, at its line.
  void Accuse(std::vector<Holder> holders, auto text) {
    if (!holders.empty()) finding_.evidence.push_back({text(holders[0]), holders[0].site});
    blame_.Accuse(finding_, std::move(holders));
  }

  void AccuseRequest() {
    const Holding request = {.process = e_.failure.process,
                             .stack = e_.failure.stack,
                             .what = "request",
                             .amount = {1, e_.failure.size}};
    blame_.Accuse(finding_,
                  blame_.Holders(ResourceId(e_.failure.resource), {request}, Order::kByBytes));
  }

  std::vector<Holder> HoldersOf(std::string_view owner) const {
    std::vector<Holder> holders = e_.table.holders;
    std::erase_if(holders, [&](const Holder& holder) { return holder.owner != owner; });
    return holders;
  }

  void LiveMemory() {
    finding_.cause = &causes::kLiveMemory;
    const bool pytorch = e_.live_owner == kPyTorch;
    Accuse(HoldersOf(e_.live_owner), [&](const Holder& top) {
      return fmt::format("{} is still in use, in {} from", Bytes(top.amount.bytes),
                         Pieces(top, pytorch ? "tensor" : "block"));
    });
    if (const uint64_t others = BytesIn(e_.table, kOtherProcesses); others > e_.shortfall) {
      Say(fmt::format(
          "Processes outside this job held {}, which would have been enough for this request.",
          Bytes(others)));
    }
    if (!pytorch) {
      finding_.advice = {"Free what you no longer need, or work in smaller pieces."};
      return;
    }
    if (e_.cache_emptied) Say("The cache is not the cause: PyTorch had already emptied it.");
    finding_.advice = {
        "If they are left from earlier steps, keep loss.item() or x.detach() instead, and evaluate "
        "under torch.no_grad().",
        "If one step needs them all, use smaller batches, activation checkpointing or a lower "
        "precision."};
  }

  void IdleCache() {
    finding_.cause = &causes::kIdleCache;
    const CardUser& user = e_.user;
    Accuse(blame_.Holders(resources::kGpuMemory, user.idle_segments, Order::kByBytes),
           [](const Holder& top) {
             return fmt::format("{} of the idle cache was first needed at",
                                Bytes(top.amount.bytes));
           });
    if (user.captured > user.releasable + user.pool_idle) {
      Say(fmt::format("CUDA graphs own {} of it, and keep that for as long as they exist.",
                      Bytes(user.captured)));
      finding_.advice = {
          "Delete the graphs that you no longer replay, or let them share one pool."};
    } else if (user.pool_idle > user.releasable &&
               (e_.live_owner != kPyTorch || user.live + user.idle != 0)) {
      Say("A stream-ordered pool keeps what is freed into it, and lends it to nothing else.");
      finding_.advice = {
          "Trim the pool first (cudaMemPoolTrimTo), or lower its release threshold."};
    } else if (e_.failure.cache_kept) {
      Say("PyTorch did not give its idle cache back: it cannot while it captures a CUDA graph or "
          "allocates from a MemPool.");
      finding_.advice = {
          "Call torch.cuda.empty_cache() just before the capture, or the use of the pool, begins."};
    } else if (e_.for_tensor()) {
      Say("PyTorch had already emptied its cache, so what still lies idle is probably in a private "
          "pool.");
      finding_.advice = {"Delete each torch.cuda.MemPool or CUDA graph when you are done with it."};
    } else {
      // A MemPool's segments look like any others here, so each advice has a cure that fits both.
      const bool stream = ResourceId(e_.failure.resource) == resources::kStream;
      Say(fmt::format("{} memory outside PyTorch's cache and cannot use what lies idle in it.",
                      stream                 ? "A stream takes"
                      : e_.asker == kPyTorch ? "This call takes"
                                             : Sentence(OwnerName(e_.asker)) + " allocates"));
      finding_.advice = {
          e_.asker == kNcclOwner
              ? "Run one collective before training, or call torch.cuda.empty_cache() first."
          : stream
              ? "Make a stream or run one collective before training, or call "
                "torch.cuda.empty_cache() first."
              : "Call torch.cuda.empty_cache() first, and delete any torch.cuda.MemPool that you "
                "are done with, which keeps its part of the cache."};
    }
  }

  void FlushedCache() {
    finding_.cause = &causes::kIdleCache;
    Say("PyTorch then gave its idle cache back and asked again. That costs time, but raises no "
        "error.");
    if (e_.expandable) return;
    finding_.advice = {
        AsksForExpandableSegments(process(), e_.failure.time)
            ? kNotInForce
            : "If it happens often, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."};
  }

  void Fragmentation() {
    finding_.cause = &causes::kFragmentation;
    Say(
        fmt::format("{} is idle, but in pieces of at most {}. A segment cannot be released while "
                    "one tensor lives in it.",
                    Bytes(e_.pinned_idle()), Bytes(e_.user.largest_free)));
    Accuse(blame_.Holders(resources::kTensor, e_.user.pinning, Order::kByBytes),
           [](const Holder& top) {
             return fmt::format("{} of that is held in place by {} from", Bytes(top.amount.bytes),
                                Pieces(top, "tensor"));
           });
    finding_.advice = {
        e_.expandable
            ? "Make long-lived tensors before the temporary ones, or keep them on the CPU."
        : AsksForExpandableSegments(process(), e_.failure.time)
            ? kNotInForce
            : "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or make long-lived tensors "
              "before the temporary ones."};
  }

  void Oversized() {
    finding_.cause = &causes::kOversized;
    Say(e_.failure.size > e_.table.capacity
            ? "This one request is larger than the card: freeing memory would not help."
            : "This one request is for most of the card.");
    AccuseRequest();
    finding_.advice = {
        "Check the shapes on that line (a broadcast, an attention matrix), and work in chunks."};
  }

  void MemoryFraction() {
    finding_.cause = &causes::kMemoryFraction;
    Say(
        fmt::format("PyTorch refused this itself, at {} reserved, and never asked the driver: it "
                    "has been given a limit.",
                    Bytes(e_.user.live + e_.user.idle)));
    AccuseRequest();
    finding_.advice = {
        "Raise or remove torch.cuda.set_per_process_memory_fraction(), or "
        "per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF."};
  }

  Time FirstAllocationBy(std::string_view owner) const {
    Time first = e_.failure.time;
    const Account* memory = FindAccount(process(), resources::kGpuMemory);
    if (memory == nullptr) return first;
    for (const Tally& tally : memory->tallies) {
      if (blame_.OriginOf(tally.stack).owner == owner) first = std::min(first, tally.since);
    }
    return first;
  }

  void OtherLibrary() {
    finding_.cause = &causes::kOtherLibrary;
    const std::string& owner = e_.library.owner;
    Accuse(HoldersOf(owner), [&](const Holder& top) {
      return fmt::format(
          "{} took {}{} at", Sentence(OwnerName(owner)), Bytes(top.amount.bytes),
          e_.live_owner == kPyTorch ? ", which PyTorch can neither see nor use," : "");
    });
    finding_.advice = {
        owner == "cupy"
            ? "Call cupy.get_default_memory_pool().free_all_blocks(), or limit that pool."
        : owner == "xla"      ? AdviseXlaPool(process(), e_.failure.time, FirstAllocationBy(owner))
        : owner == kNcclOwner ? "Make fewer process groups: each has buffers of its own."
                              : "Free what it no longer needs, or limit its pool."};
  }

  void OtherProcess() {
    finding_.cause = &causes::kOtherProcess;
    const uint64_t others = BytesIn(e_.table, kOtherProcesses);
    const bool most = others * 2 > e_.table.capacity - e_.free_bytes;
    Say(fmt::format(
        "Processes outside this job held {}. {}", Bytes(others),
        most ? "Your code is not the cause." : "Without them, this request would have fitted."));
    finding_.advice = {
        fmt::format("Look at `nvidia-smi` on {}: end what is left from an earlier run, or ask for "
                    "a card of your own.",
                    card_.host)};
    finding_.identity = {.host = card_.host};
  }

  void StrayRanks() {
    finding_.cause = &causes::kStrayRanks;
    const bool strays = !e_.strays.empty();
    const std::vector<Holding>& company = strays ? e_.strays : e_.company;
    Accuse(blame_.Holders(resources::kContext, company, Order::kByBytes), [&](const Holder& top) {
      const bool one = company.size() == 1;
      return fmt::format("{} of this job {} this card{}. The first touch by {} was at",
                         Count(company.size(), strays ? "process" : "other process"),
                         one ? "uses" : "use",
                         !strays ? " too"
                         : one   ? " in place of its own"
                                 : " in place of their own",
                         blame_.Who(top.process));
    });
    for (const Holding& other : company) {
      blame_.Involve(finding_, other.process);
    }
    finding_.advice = {
        process().visible_devices > 1
            ? "Call torch.cuda.set_device(local_rank) before anything touches CUDA, and load "
              "checkpoints with map_location=\"cpu\"."
            : "Start fewer processes for each card, or make more cards visible to them."};
    finding_.identity = {.number = e_.scene.card};
  }

  void Unexplained() {
    finding_.cause = &causes::kGpuUnexplained;
    finding_.identity = {.host = card_.host};
    if (!e_.table.measured) {
      Say("What was traced does not fill the card, and nothing measured the rest.");
      finding_.advice = {
          "Run again under `gputrace run`, whose monitor asks NVML who else is on the card."};
      return;
    }
    if (e_.untraced > e_.free_bytes) {
      Say(fmt::format("{} is in use that the trace cannot account for.", Bytes(e_.untraced)));
      finding_.advice = {AdviseLazyLoading(process(), e_.failure.time)};
      return;
    }
    Say(fmt::format(
        "{}: {} of {} was free. That points at the driver or the node, and not at your code.",
        e_.free_bytes >= e_.table.capacity - e_.table.capacity / kEmptyShare ? "The card was empty"
                                                                             : "The card had room",
        Bytes(e_.free_bytes), Bytes(e_.table.capacity)));
    if (card_.ecc_errors != 0)
      Say(fmt::format("It has had {}.", Count(card_.ecc_errors, "uncorrected ECC error")));
    if (const uint64_t limit = e_.failure.scene->limits.address_space) {
      Say(fmt::format("`ulimit -v` allows {}, and CUDA reserves a great deal of address space.",
                      Bytes(limit)));
    }
    finding_.advice = {fmt::format(
        "Exclude the node ({}) for now, and have its administrator look for Xid errors in dmesg.",
        card_.host)};
  }

  const Blame& blame_;
  GpuEvidence e_;
  const Card& card_;
  Finding finding_;
};

Finding HostSide(const Blame& blame, const Failure& failure) {
  Finding finding = BeginGpuFinding(blame, failure, causes::kHostSide);
  finding.summary = fmt::format(
      "Out of pinned host memory: {} could not get {} ({}, {} in){}", finding.failure->call,
      Bytes(failure.size), blame.Who(failure.process), Duration(failure.time), Sequel(finding));
  finding.evidence = {{"", finding.failure->site},
                      {"CUDA says \"out of memory\", but the GPU is not the cause: this call locks "
                       "pages of the host's RAM."}};
  std::vector<Holding> holdings = failure.scene->holdings;
  const uint64_t held = TotalOf(holdings).bytes;
  if (failure.size > held)
    holdings.push_back({.process = failure.process,
                        .stack = failure.stack,
                        .what = "request",
                        .amount = {1, failure.size}});
  std::vector<Holder> holders = blame.Holders(resources::kPinnedMemory, holdings, Order::kByBytes);
  if (failure.size <= held && !holders.empty()) {
    finding.evidence.push_back({fmt::format("The process had {} pinned already, {} of it from",
                                            Bytes(held), Bytes(holders[0].amount.bytes)),
                                holders[0].site});
  }
  finding.advice = {
      "Pin less at once (pin_memory=False, a lower prefetch_factor), or give the job more RAM."};
  blame.Accuse(finding, std::move(holders));
  return finding;
}

// The runtime can fail before there is a device to name.
Finding Unplaced(const Blame& blame, const Failure& failure) {
  Finding finding = BeginGpuFinding(blame, failure, causes::kGpuUnexplained);
  finding.evidence = {{"", finding.failure->site},
                      {"It had no context yet, so no card is known to be full. That points at the "
                       "driver or the node."}};
  finding.advice = {
      "Check `ulimit -v`, since CUDA reserves a great deal of address space, and try another "
      "node."};
  return finding;
}

}  // namespace

std::vector<Finding> DiagnoseGpuOom(const Blame& blame) {
  std::vector<Finding> findings;
  for (const Failure* failure : blame.Leads(Shortage::kGpuMemory)) {
    const bool host = ResourceId(failure->resource) == resources::kPinnedMemory ||
                      ResourceId(failure->resource) == resources::kGpuHandle;
    findings.push_back(failure->scene->card != nullptr ? Case(blame, *failure).Explain()
                       : host                          ? HostSide(blame, *failure)
                                                       : Unplaced(blame, *failure));
  }
  return findings;
}

}  // namespace gputrace
