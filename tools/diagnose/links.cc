// One root cause can show as a leak, as several sorts of growth, as a refused call, as a kill, and
// as NCCL's error on every rank. The table below says which finding is an effect of which.
#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/host/facts.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_wording.h"

namespace gputrace {
namespace {

// Long enough for a rank to print its error and exit, its launcher to notice, and its peers to
// fail.
constexpr Time kSoonAfter = 60 * kSecond;
// With more heap than this for each leaked fd, tensor or handle, the heap is a finding of its own.
constexpr uint64_t kMostBookkeeping = 256 << 10;
// Growth that is less of the job at its death did not cause that.
constexpr uint64_t kCausalShare = 10;

// The findings that may stand at one end of a link.

class Which {
 public:
  constexpr Which(const FindingKind& kind) : kind_(&kind) {}
  constexpr Which(const Cause& cause) : cause_(&cause) {}
  constexpr Which(bool (*test)(const Finding&)) : test_(test) {}

  bool Has(const Finding& finding) const {
    return test_ != nullptr ? test_(finding)
                            : finding.cause == cause_ || finding.cause->kind == kind_;
  }

 private:
  const FindingKind* kind_ = nullptr;
  const Cause* cause_ = nullptr;
  bool (*test_)(const Finding&) = nullptr;
};

bool Failed(const Finding& it) { return it.failure && !it.Is(kinds::kShmLifetime); }
bool FailedOrKilled(const Finding& it) { return it.failure || it.Is(kinds::kHostOom); }
bool RefusedByKernel(const Finding& it) {
  return it.failure && it.failure->status.of == Resource::Provider::kKernel;
}
bool Refused(const Finding& it) { return it.failure && !it.Is(kinds::kApiError); }
bool GpuError(const Finding& it) { return it.Is(kinds::kApiError) && !it.Is(causes::kNcclError); }
bool GpuFull(const Finding& it) { return it.Is(kinds::kGpuOom) && it.severity == Severity::kError; }
bool CacheFlushed(const Finding& it) {
  return it.Is(causes::kIdleCache) && it.severity == Severity::kNote;
}
bool KernelsLeak(const Finding& it) {
  return it.Is(kinds::kLeak) && it.holders[0].resource->provider == Resource::Provider::kKernel;
}
bool OfThreads(const Finding& it) {
  return !it.holders.empty() && IsThread(it.holders[0].resource);
}
bool OfCommunicators(const Finding& it) {
  return it.Is(kinds::kLeak) && it.holders[0].resource == resources::kNcclComm;
}
bool Grows(const Finding& it) { return it.cause->kind->grows; }
// The process itself took more, and did not just copy what it had.
bool Grew(const Finding& it) { return it.Is(kinds::kHostGrowth) && !it.Is(causes::kCopyOnWrite); }
bool GrewBesideHeap(const Finding& it) { return Grew(it) && !it.Is(causes::kHeap); }
bool MappedMore(const Finding& it) { return GrewBesideHeap(it) && !it.Is(causes::kMallocRetained); }
bool LacksRanks(const Finding& it) {
  return it.Is(causes::kRankDied) || it.Is(causes::kMissingRank) || it.Is(causes::kInit);
}
bool HasWaiters(const Finding& it) { return LacksRanks(it) && it.holders.size() >= 2; }

// How a cause and its effect are related.

struct Pair {
  bool Holds(const auto& test) const { return std::ranges::any_of(cause.holders, test); }
  const Holder& top() const { return effect.holders[0]; }

  const Blame& blame;
  const Finding& cause;
  const Finding& effect;
};

using Relation = bool (*)(const Pair&);

uint64_t SizeHeld(const Finding& finding) { return TotalOf(finding.holders).bytes; }

bool Earlier(const Pair& p) { return p.cause.time <= p.effect.time; }
bool SoonAfter(const Pair& p) { return p.effect.time <= p.cause.time + kSoonAfter; }
bool Larger(const Pair& p) { return SizeHeld(p.cause) >= SizeHeld(p.effect); }

bool SameProcess(const Pair& p) {
  return std::ranges::any_of(p.effect.processes,
                             [&](ProcessId id) { return p.cause.processes.contains(id); });
}

bool SameLine(const Pair& p) {
  return !p.cause.holders.empty() && !p.effect.holders.empty() && SameProcess(p) &&
         SameSite(p.cause.holders[0].site, p.top().site);
}

bool SameKeeper(const Pair& p) {
  return !p.cause.holders.empty() && !p.effect.holders.empty() &&
         HaveSameKeeper(p.cause.holders[0], p.top());
}

bool HoldsLine(const Pair& p) {
  return p.Holds([&](const Holder& holder) { return SameSite(holder.site, p.top().site); });
}

bool HoldsResource(const Pair& p) {
  return p.Holds([&](const Holder& holder) { return holder.resource == p.top().resource; });
}

// Segments, locks and stacks all lie in mappings.
bool HoldsMemory(const Pair& p) {
  const auto memory = [](const Holder& holder) {
    return holder.resource->within != nullptr ? *holder.resource->within : holder.resource;
  };
  return !p.effect.holders.empty() && p.Holds([&](const Holder& holder) {
    return SameSite(holder.site, p.top().site) && memory(holder) == memory(p.top());
  });
}

// Tensors, mappings and handles each take some heap, so their growth is the heap's too.
bool TakesHeap(const Pair& p) {
  const Holder& heap = p.top();
  return SameProcess(p) && p.Holds([&](const Holder& holder) {
    if (holder.process != heap.process) return false;
    const bool same_line = SameSite(holder.site, heap.site);
    // An open file may have any amount of buffers behind it.
    if (same_line && p.cause.failure && holder.resource == resources::kFd) return true;
    // The tensors of one graph come from many lines, and so do its nodes.
    return (same_line || (holder.owner == kPyTorch && heap.owner == kPyTorch)) &&
           heap.amount.bytes / kMostBookkeeping <= holder.amount.count;
  });
}

bool MadeThem(const Pair& p) {
  return !p.cause.holders.empty() && SameSite(p.cause.holders[0].creator_site, p.top().site);
}

// The objects that workers copy were built at some time.
bool BuiltWhatIsCopied(const Pair& p) {
  if (p.effect.severity != Severity::kNote || p.effect.holders.empty()) return false;
  const auto& objects = p.cause.facts.As<Copying>()->objects;
  return HoldsLine(p) || (objects && SameSite(objects->site, p.top().site));
}

// Blocks that pile up and the gaps between them are one trouble, named for the larger. Blocks that
// a variable of the user's keeps have a cure that ends both, so the gaps must then be far larger.
bool GapsLead(const Pair& p) {
  const bool kept = !p.effect.holders.empty() && p.top().kept_by && p.top().kept_by->keeper.users;
  return SizeHeld(p.cause) > (kept ? 16 : 2) * SizeHeld(p.effect);
}
bool BlocksLead(const Pair& p) { return !GapsLead({p.blame, p.effect, p.cause}); }

// Of a leak and the growth that it is, the one that meets its limit first says more. Descriptors
// and handles that leak are what to fix, whatever memory hangs on them.
bool LeakLeads(const Pair& p) {
  const auto left = [](const Finding& finding) {
    return finding.forecast.value_or(Forecast()).TimeLeft().value_or(INT64_MAX);
  };
  return !HoldsResource(p) || left(p.cause) < left(p.effect) / 2 ||
         p.Holds([](const Holder& holder) { return holder.resource == resources::kFd; });
}
bool GrowthLeads(const Pair& p) { return !LeakLeads({p.blame, p.effect, p.cause}); }

// Whether it grew on the host of the kill, by enough to matter there.
bool FilledHost(const Pair& p) {
  if (!p.cause.host) return false;
  uint64_t job = 0;
  bool there = false;
  for (const HostRow& row : p.cause.host->rows) {
    job += row.owner == HostRow::Owner::kProcesses || row.owner == HostRow::Owner::kShared
               ? row.bytes
               : 0;
    there |= std::ranges::any_of(row.processes,
                                 [&](ProcessId id) { return p.effect.processes.contains(id); });
  }
  return there && (p.effect.holders.empty() ||
                   SizeHeld(p.effect) * p.effect.processes.size() >= job / kCausalShare);
}

bool IsRemoteError(const Finding& finding) {
  return finding.failure &&
         finding.failure->status == CallStatus{Resource::Provider::kNccl, kNcclRemote};
}

// The error is that of a peer of the ranks that broke step.
bool FailedPeer(const Pair& p) {
  return p.cause.severity == Severity::kError && !p.effect.failure->beneath &&
         (IsRemoteError(p.effect) || p.cause.Is(causes::kInit) ||
          !p.cause.processes.contains(p.effect.failure->process));
}

// The finding may lead with an earlier call that failed in the same way.
bool LiesBeneath(const Pair& p) {
  return p.cause.processes.contains(p.effect.failure->process) &&
         p.effect.failure->beneath == p.cause.failure->status;
}
bool LiesAbove(const Pair& p) { return LiesBeneath({p.blame, p.effect, p.cause}); }

// It broke one of the ranks that are blamed, or a worker of one, and that did not work on for long.
bool StoppedRank(const Pair& p) {
  const auto blamed = [&](std::optional<ProcessId> id) {
    while (id && !p.effect.processes.contains(*id)) id = p.blame.process(*id).parent;
    return id.has_value();
  };
  return p.cause.severity == Severity::kError && !IsRemoteError(p.cause) &&
         std::ranges::any_of(p.cause.processes, blamed) &&
         p.effect.parting->last_progress <= p.cause.time + kSoonAfter;
}

// Their memory, segments and sockets, and the threads with which PyTorch watches each.
bool CameWithThem(const Pair& p) {
  const Holder& held = p.top();
  return held.resource != resources::kNcclComm && p.cause.processes.contains(held.process) &&
         (held.owner == kNcclOwner || (held.owner == kPyTorch && IsThread(held.resource)));
}

// The process that failed is the one that all wait for, or one of its workers, and the waiting
// began with that.
bool LeftThemWaiting(const Pair& p) {
  const auto among = [&](std::optional<ProcessId> id) {
    const auto waits = [&] {
      return std::ranges::count(p.effect.waits, *id, &Waiter::process) != 0;
    };
    while (id && !waits()) id = p.blame.process(*id).parent;
    return id.has_value();
  };
  return std::ranges::any_of(p.cause.processes, among) && SoonAfter(p) &&
         p.cause.time <= p.effect.time + kSoonAfter;
}

// What a cause takes over from its effect.

void TakeGrowth(Finding& kill, const Finding& growth) {
  if (!kill.forecast) {
    kill.forecast = growth.forecast;
    kill.split = growth.split;
  }
  if (growth.holders.empty()) return;
  const auto grew = [&](const Holder& holder) {
    return SameSite(holder.site, growth.holders[0].site);
  };
  if (std::ranges::none_of(kill.holders, grew)) kill.holders.push_back(growth.holders[0]);
  std::ranges::stable_partition(kill.holders, grew);
}

// Another of NCCL's threads may have got what this one was refused, which is no recovery.
void TakeSeverity(Finding& cause, const Finding& error) {
  if (cause.severity >= error.severity) return;
  cause.severity = error.severity;
  cause.failure->sequel = Sequel::kNone;
}

void TakeParting(Finding& cause, const Finding& mismatch) {
  cause.parting = std::make_shared<Parting>(*mismatch.parting);
  cause.parting->ranks.clear();
}

void TakeWaits(Finding& cause, const Finding& hang) { cause.waits = hang.waits; }

struct Link {
  Which cause;
  Which effect;
  std::array<Relation, 3> relations;  // All that are given must hold.
  Mention mention = Mention::kNone;
  void (*take)(Finding& cause, const Finding& effect) = nullptr;
};

// The rows apply in turn, and an effect takes its own effects with it. At the empty row repeats are
// merged: those above it see each process's findings, and those below it the job's.
constexpr auto kLinks = std::to_array<std::optional<Link>>({
    Link{causes::kAddressSpace, causes::kHeap, {SameProcess}, Mention::kHeapToo},
    Link{RefusedByKernel, causes::kHeap, {TakesHeap}, Mention::kHeapToo},
    Link{kinds::kLeak, causes::kHeap, {TakesHeap}, Mention::kHeapToo},
    Link{kinds::kGpuOom, causes::kHeap, {TakesHeap}, Mention::kHeapToo},
    Link{Failed, KernelsLeak, {HoldsLine}},
    Link{causes::kHandles, kinds::kLeak, {HoldsLine, HoldsResource}},
    Link{kinds::kGpuOom, kinds::kLeak, {HoldsLine}},
    Link{GpuFull, CacheFlushed, {SameProcess}},
    Link{causes::kGpuAddresses, causes::kAddressSpace, {SameProcess}},
    Link{kinds::kGpuOom, GpuError, {SameProcess, Earlier}},
    Link{causes::kStrayRanks, kinds::kStrayContext, {}},
    Link{Failed, causes::kSenderExited, {Earlier}},
    Link{kinds::kShmExhaustion, causes::kOrphaned, {MadeThem}, Mention::kLeftBehind},

    std::nullopt,

    // glibc maps the stacks of threads unseen.
    Link{OfThreads, causes::kHostUnexplained, {SameProcess}, Mention::kStacks},
    Link{Failed, kinds::kHostGrowth, {HoldsMemory}},
    Link{causes::kCopyOnWrite, kinds::kHostGrowth, {BuiltWhatIsCopied}},
    Link{Grew, causes::kHostUnexplained, {SameProcess}, Mention::kSummary},
    Link{causes::kMallocRetained, causes::kHeap, {SameProcess, GapsLead}, Mention::kPinsGaps},
    Link{causes::kHeap, causes::kMallocRetained, {SameProcess, BlocksLead}, Mention::kSummary},
    Link{causes::kHeap, MappedMore, {SameLine}, Mention::kSummary},
    Link{MappedMore, MappedMore, {SameLine, Larger}, Mention::kSummary},
    Link{kinds::kLeak, GrewBesideHeap, {SameLine, LeakLeads}, Mention::kSummary},
    Link{GrewBesideHeap, kinds::kLeak, {SameLine, GrowthLeads}},

    // One variable keeps things of several sorts, from several lines.
    Link{Failed, Grows, {SameKeeper}},
    Link{kinds::kLeak, Grows, {SameKeeper}},
    Link{causes::kHeap, Grows, {SameKeeper}},
    Link{Grows, Grows, {SameKeeper}},

    Link{causes::kKilled,
         kinds::kLeak,
         {HoldsLine, HoldsResource, FilledHost},
         Mention::kInFull,
         TakeGrowth},
    Link{causes::kKilled, kinds::kHostGrowth, {FilledHost}, Mention::kInFull, TakeGrowth},
    Link{causes::kKilled, causes::kSenderExited, {SameProcess, SoonAfter}, Mention::kLedTo},
    Link{causes::kKilled, causes::kRankDied, {SameProcess}, Mention::kLedTo},

    // NCCL's calls tell why ranks wait, and the stalls where.
    Link{kinds::kMismatch, kinds::kHang, {}, Mention::kWhereTheyStand, TakeWaits},
    Link{kinds::kHang, kinds::kMismatch, {}},
    Link{FailedOrKilled, kinds::kHang, {LeftThemWaiting}, Mention::kLedTo, TakeWaits},

    // A peer's error goes into the mismatch before that goes into its own cause.
    Link{kinds::kMismatch, causes::kNcclError, {FailedPeer}},
    Link{causes::kNcclError, causes::kCudaError, {LiesAbove}, Mention::kItsCure},
    Link{Refused, causes::kNcclError, {LiesBeneath}, Mention::kNcclSaysOnly, TakeSeverity},
    Link{FailedOrKilled, HasWaiters, {StoppedRank}, Mention::kLeftWaiting, TakeParting},
    Link{FailedOrKilled, LacksRanks, {StoppedRank}, Mention::kThen},
    // A rank that is on its way out of an error also makes calls that no other does.
    Link{FailedOrKilled, kinds::kMismatch, {StoppedRank, Earlier}, Mention::kThen},
    Link{OfCommunicators, kinds::kLeak, {CameWithThem}},
});

bool Joins(const Link& link, const Pair& p) {
  if (&p.cause == &p.effect || !link.cause.Has(p.cause)) return false;
  // NCCL's error and the one beneath it are one failure, whichever seems worse.
  const bool one_failure = link.relations[0] == LiesBeneath || link.relations[0] == LiesAbove;
  if (p.cause.severity < p.effect.severity && !one_failure) return false;
  // A cause that is hidden hides no effect that is not, but for the heap that its own things take.
  if (p.cause.suppressed_by && !p.effect.suppressed_by && link.mention != Mention::kHeapToo)
    return false;
  return std::ranges::all_of(link.relations,
                             [&](Relation holds) { return holds == nullptr || holds(p); });
}

// The findings that may be a link's cause, so that an effect is not compared with every host's.
class Suspects {
 public:
  Suspects(const Link& link, const std::vector<Finding>& findings)
      : by_process_(std::ranges::any_of(link.relations, [](Relation relation) {
          return relation == SameProcess || relation == SameLine || relation == TakesHeap;
        })) {
    for (size_t index = 0; index < findings.size(); ++index) {
      if (!link.cause.Has(findings[index])) continue;
      all_.push_back(index);
      for (const ProcessId id : findings[index].processes) of_process_[id].push_back(index);
    }
  }

  std::optional<size_t> First(const Finding& effect, const auto& fits) {
    std::optional<size_t> first;
    const auto search = [&](const std::vector<size_t>& among) {
      const auto found = std::ranges::find_if(among, fits);
      if (found != among.end() && (!first || *found < *first)) first = *found;
    };
    if (by_process_) {
      for (const ProcessId id : effect.processes) search(of_process_[id]);
    } else {
      search(all_);
    }
    return first;
  }

 private:
  bool by_process_;
  std::vector<size_t> all_;
  absl::flat_hash_map<ProcessId, std::vector<size_t>> of_process_;
};

// The least severe effect goes first, and to the most severe cause.
void Apply(const Blame& blame, const Link& link, std::vector<Finding>& findings) {
  Suspects suspects(link, findings);
  std::vector<bool> taken(findings.size());
  for (size_t index = findings.size(); index-- > 0;) {
    Finding& effect = findings[index];
    if (!link.effect.Has(effect)) continue;
    const auto cause = suspects.First(effect, [&](size_t other) {
      return !taken[other] && Joins(link, {blame, findings[other], effect});
    });
    if (!cause) continue;
    if (link.take != nullptr) link.take(findings[*cause], effect);
    effect.mention = link.mention;
    findings[*cause].effects.push_back(std::move(effect));
    taken[index] = true;
  }
  std::erase_if(findings,
                [&](const Finding& finding) { return taken[&finding - findings.data()]; });
}

// Whatever the cause of a later refusal, it is of the shortage that the first one met.
bool Repeats(const Finding& later, const Finding& first) {
  return later.Is(*first.cause->kind) && (later.cause == first.cause || Failed(first)) &&
         later.identity == first.identity && later.suppressed_by == first.suppressed_by;
}

void MergeRepeats(std::vector<Finding>& findings) {
  std::vector<Finding> merged;
  std::map<std::tuple<std::string, std::string, uint64_t>, std::vector<size_t>> by_identity;
  for (Finding& finding : findings) {
    const Identity identity = finding.identity.value_or(Identity());
    std::vector<size_t>& alike = by_identity[{identity.site, identity.host, identity.number}];
    const auto original =
        std::ranges::find_if(alike, [&](size_t index) { return Repeats(finding, merged[index]); });
    if (original == alike.end()) {
      alike.push_back(merged.size());
      merged.push_back(std::move(finding));
      continue;
    }
    Finding* const first = &merged[*original];
    const ProcessId teller =
        finding.failure ? finding.failure->process : *finding.processes.begin();
    if (!first->processes.contains(teller)) ++first->repeats;
    first->processes.merge(finding.processes);
    first->ranks.merge(finding.ranks);
    for (Finding& effect : finding.effects) {
      const auto repeated = [&](const Finding& known) { return Repeats(effect, known); };
      if (std::ranges::none_of(first->effects, repeated))
        first->effects.push_back(std::move(effect));
    }
  }
  findings = std::move(merged);
}

// Whatever failed after a kill is likelier its effect than its cause.
void PromoteKill(std::vector<Finding>& findings) {
  const auto kill = std::ranges::find(findings, &causes::kKilled, &Finding::cause);
  if (kill == findings.end()) return;
  const auto later = std::find_if(findings.begin(), kill, [&](const Finding& finding) {
    return finding.severity == kill->severity && (!finding.failure || finding.time > kill->time);
  });
  std::rotate(later, kill, kill + 1);
}

}  // namespace

void LinkFindings(const Blame& blame, std::vector<Finding>& findings) {
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    return std::tuple(-static_cast<int>(finding.severity), !Failed(finding), finding.time);
  });
  for (const std::optional<Link>& link : kLinks)
    link ? Apply(blame, *link, findings) : MergeRepeats(findings);
  std::ranges::stable_sort(findings, std::greater(), &Finding::severity);
  PromoteKill(findings);
}

}  // namespace gputrace
