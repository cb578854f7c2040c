// One root cause in host memory can show as a leak, as several sorts of growth, as a refused call
// and as a kill.
#include <algorithm>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/host/host_memory.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Growth that is less of the job at its death did not cause that.
constexpr uint64_t kCausalShare = 10;
// Long enough for a launcher to notice a dead rank, and for its peers to fail.
constexpr Time kKillAftermath = 60 * kSecond;

uint64_t Size(const Finding& finding) { return TotalOf(finding.holders).bytes; }

bool Overlap(const Finding& a, const Finding& b) {
  return std::ranges::any_of(a.processes, [&](ProcessId id) { return b.processes.contains(id); });
}

bool Names(const Finding& finding, const Site& site) {
  return std::ranges::any_of(
      finding.holders, [&](const Holder& holder) { return SiteKey(holder.site) == SiteKey(site); });
}

bool SameLine(const Finding& a, const Finding& b) {
  return !a.holders.empty() && !b.holders.empty() && Overlap(a, b) &&
         SiteKey(a.holders[0].site) == SiteKey(b.holders[0].site);
}

Time TimeLeft(const Finding& finding) {
  return finding.forecast ? finding.forecast->TimeLeft().value_or(INT64_MAX) : INT64_MAX;
}

// Of a leak and the growth that it is, the one that meets its limit first says more. Descriptors
// and handles that leak are what to fix, whatever memory hangs on them.
bool LeakLeads(const Finding& leak, const Finding& growth) {
  return std::ranges::count(leak.holders, growth.holders[0].resource, &Holder::resource) == 0 ||
         std::ranges::count(leak.holders, resources::kFd, &Holder::resource) > 0 ||
         TimeLeft(leak) < TimeLeft(growth) / 2;
}

// Blocks that pile up and the gaps between them are one story, told by the larger.
bool GapsLead(const Finding& retained, const Finding& heap) {
  return Size(retained) > 2 * Size(heap);
}

// The sort of host memory that a resource takes. Segments, locks and stacks all lie in mappings.
ResourceId MemoryOf(ResourceId resource) {
  return resource->within != nullptr ? *resource->within : resource;
}

// Whether the memory that grew is the very thing that `cause` blames. Growth that has no holder can
// only be the stacks of threads, which glibc maps unseen.
bool BlamesGrowth(const Finding& cause, const Finding& growth) {
  if (growth.holders.empty()) {
    return growth.Is(causes::kHostUnexplained) && Overlap(cause, growth) &&
           !cause.holders.empty() && IsThread(cause.holders[0].resource);
  }
  const Holder& grown = growth.holders[0];
  return cause.failure && !cause.Is(kinds::kShmLifetime) &&
         std::ranges::any_of(cause.holders, [&](const Holder& holder) {
           return SiteKey(holder.site) == SiteKey(grown.site) &&
                  MemoryOf(holder.resource) == MemoryOf(grown.resource);
         });
}

// Whether `cause` tells of the growth too, once it has taken what it needs of it.
bool TakesInGrowth(Finding& cause, const Finding& growth) {
  if (cause.severity < growth.severity) return false;
  if (BlamesGrowth(cause, growth)) {
    if (growth.holders.empty())
      cause.evidence.push_back({growth.summary + ". That may be their stacks."});
    return true;
  }
  // The objects that workers copy were built at some time.
  if (cause.Is(causes::kCopyOnWrite) && growth.severity == Severity::kNote &&
      !growth.holders.empty()) {
    return std::ranges::any_of(cause.evidence, [&](const Evidence& line) {
      return line.site && SiteKey(*line.site) == SiteKey(growth.holders[0].site);
    });
  }
  if (cause.failure || growth.Is(causes::kCopyOnWrite) || cause.Is(causes::kCopyOnWrite))
    return false;
  bool follows = false;
  if (cause.Is(kinds::kLeak)) {
    follows = !growth.Is(causes::kHeap) && SameLine(cause, growth) && LeakLeads(cause, growth);
  } else if (cause.Is(kinds::kHostGrowth) && Overlap(cause, growth)) {
    if (cause.Is(causes::kMallocRetained) && growth.Is(causes::kHeap) && GapsLead(cause, growth)) {
      cause.evidence.push_back(
          {fmt::format("What lives on, and so holds the gaps in place, is {} from",
                       Bytes(Size(growth))),
           growth.holders[0].site});
      return true;
    }
    follows =
        growth.Is(causes::kHostUnexplained) ||
        (growth.Is(causes::kMallocRetained) && cause.Is(causes::kHeap) &&
         !GapsLead(growth, cause)) ||
        (SameLine(cause, growth) && !cause.Is(causes::kMallocRetained) &&
         !growth.Is(causes::kMallocRetained) &&
         (cause.Is(causes::kHeap) || (!growth.Is(causes::kHeap) && Size(cause) >= Size(growth))));
  }
  if (follows) cause.evidence.push_back({growth.summary + "."});
  return follows;
}

bool TakesInLeak(const Finding& growth, const Finding& leak) {
  return growth.severity >= leak.severity && !growth.Is(causes::kHeap) && SameLine(growth, leak) &&
         !LeakLeads(leak, growth);
}

bool KillTakesIn(Finding& kill, const Finding& other) {
  if (other.Is(causes::kSenderExited) || other.Is(causes::kRankDied)) {
    if (other.Is(causes::kSenderExited) &&
        (!Overlap(kill, other) || other.time > kill.time + kKillAftermath))
      return false;
    if (other.Is(causes::kRankDied) && !Overlap(kill, other)) return false;
    kill.evidence.push_back({"It led to this: " + other.summary + "."});
    return true;
  }
  const bool of_host =
      other.Is(kinds::kHostGrowth) ||
      (other.Is(kinds::kLeak) && !other.holders.empty() && Names(kill, other.holders[0].site) &&
       std::ranges::count(kill.holders, other.holders[0].resource, &Holder::resource) > 0);
  if (!of_host || !kill.host) return false;
  uint64_t job = 0;
  bool there = false;
  for (const HostRow& row : kill.host->rows) {
    job += row.owner <= HostRow::Owner::kShared ? row.bytes : 0;
    there |= std::ranges::any_of(row.processes,
                                 [&](ProcessId id) { return other.processes.contains(id); });
  }
  if (!there ||
      (!other.holders.empty() && Size(other) * other.processes.size() < job / kCausalShare))
    return false;
  // The growth tells of its line better than the table did.
  if (!other.holders.empty()) {
    std::erase_if(kill.evidence, [&](const Evidence& line) {
      return line.site && std::ranges::any_of(other.evidence, [&](const Evidence& its) {
               return its.site && SiteKey(*its.site) == SiteKey(*line.site);
             });
    });
  }
  std::vector<Evidence> story = {{other.summary + "."}};
  std::ranges::copy_if(other.evidence, std::back_inserter(story),
                       [](const Evidence& line) { return line.site.has_value(); });
  kill.evidence.insert(kill.evidence.begin() + 1, story.begin(), story.end());
  kill.advice.insert(kill.advice.begin(), other.advice.begin(), other.advice.end());
  if (!kill.forecast) {
    kill.forecast = other.forecast;
    kill.split = other.split;
  }
  if (!other.holders.empty()) {
    const Site& site = other.holders[0].site;
    if (!Names(kill, site)) kill.holders.push_back(other.holders[0]);
    std::ranges::stable_partition(
        kill.holders, [&](const Holder& holder) { return SiteKey(holder.site) == SiteKey(site); });
  }
  return true;
}

// Drops each finding that another takes in, the last first.
void Absorb(std::vector<Finding>& findings, const auto& takes_in) {
  for (size_t i = findings.size(); i-- > 0;) {
    if (AddAsEffect(findings, findings[i],
                    [&](Finding& cause) { return takes_in(cause, findings[i]); })) {
      findings.erase(findings.begin() + static_cast<ptrdiff_t>(i));
    }
  }
}

}  // namespace

void FoldHostMemory(std::vector<Finding>& findings) {
  Absorb(findings, [](Finding& cause, const Finding& effect) {
    if (effect.Is(kinds::kHostGrowth)) return TakesInGrowth(cause, effect);
    return effect.Is(kinds::kLeak) && cause.Is(kinds::kHostGrowth) && TakesInLeak(cause, effect);
  });
  Absorb(findings, [](Finding& cause, const Finding& effect) {
    return cause.Is(kinds::kHostOom) && cause.severity >= effect.severity &&
           KillTakesIn(cause, effect);
  });
  // Whatever failed after a kill is likelier its effect than its cause.
  const auto kill = std::ranges::find(findings, &causes::kKilled, &Finding::cause);
  if (kill == findings.end()) return;
  const auto later = std::find_if(findings.begin(), kill, [&](const Finding& finding) {
    return finding.severity == kill->severity && (!finding.failure || finding.time > kill->time);
  });
  std::rotate(later, kill, kill + 1);
}

}  // namespace gputrace
