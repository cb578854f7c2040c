#include "tools/diagnose/keepers/acquittal.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "tools/diagnose/keepers/idioms.h"
#include "tools/diagnose/keepers/kept_by.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

using Acquittal = KeptBy::Acquittal;

// As for the other reasons.
constexpr uint64_t kLeastNoted = 64 << 20;
// The heap's figures are estimates, so a holder may seem this much larger than its full keeper.
constexpr double kMostOverBound = 1.25;

// With no limit in sight, a keeper fits that is full within so many times as long.
constexpr double kMostYetToFill = 1000;
// A call that would have met the limit, had it taken so many times as long, is worth a warning.
constexpr Time kNearLimit = 10;

// Then its elements grow, as when each has the graph of the one before.
bool GrewWhileFull(const Blame& blame, const Holder& holder, const KeptBy& kept) {
  for (const Look& look : blame.process(holder.process).looks.all) {
    for (const LineHeld& line : look.lines) {
      if (line.key != LineKeyOf(blame, holder.resource, holder.stack)) continue;
      for (const LineHeld::Share& share : line.shares) {
        const inspect::Keeper& then = look.keepers[share.keeper].keeper;
        if (then.path == kept.keeper.path && then.length >= kept.keeper.bound &&
            static_cast<double>(kept.share) > kMostOverBound * static_cast<double>(share.weight)) {
          return true;
        }
      }
    }
  }
  return false;
}

// Whether the keeper stops short of the limit, and what the holder has is within its bound.
bool BoundFits(const Finding& finding, const Holder& holder, KeptBy& kept) {
  const double fullness =
      static_cast<double>(*kept.keeper.length) / static_cast<double>(*kept.keeper.bound);
  const auto held = static_cast<double>(WeightOf(holder.resource, holder.amount));
  const double full = static_cast<double>(kept.total) / fullness;
  if (held > kMostOverBound * static_cast<double>(kept.share) / fullness) return false;
  kept.when_full = static_cast<uint64_t>(std::min(full, 1e19));
  if (!finding.forecast || finding.forecast->limit == 0) return fullness * kMostYetToFill > 1;
  const Forecast& forecast = *finding.forecast;
  // The limit may be in another unit than the holder, as for the number of mappings.
  const auto own =
      static_cast<double>(forecast.in_bytes ? holder.amount.bytes : holder.amount.count);
  const double to_come = own * (static_cast<double>(kept.share) / fullness / held - 1);
  return static_cast<double>(forecast.level) + to_come < static_cast<double>(forecast.limit);
}

bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_' || (c & 0x80) != 0; }

bool Mentions(std::string_view code, std::string_view name) {
  for (size_t at = code.find(name); at != code.npos; at = code.find(name, at + 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || !IsInName(code[at - 1])) && (end == code.size() || !IsInName(code[end])))
      return true;
  }
  return false;
}

// `name = ...`, with no use of its old value: all that it holds comes from one run of that line.
bool Assigns(std::string_view code, std::string_view name) {
  const size_t sign = code.find(" = ");
  const std::string_view targets = code.substr(0, sign);
  const auto count = [&](char letter) { return std::ranges::count(code, letter); };
  const bool whole = count('(') == count(')') && count('[') == count(']') && !code.ends_with('\\');
  return whole && sign != code.npos && targets.find_first_of("([.") == code.npos &&
         Mentions(targets, name) && !Mentions(code.substr(sign), name);
}

// Whether no line of the user's but that one acquired anything meanwhile, as one in a loop would.
bool RanAlone(const Blame& blame, const Holder& holder, Time from, Time to) {
  const Time margin = (to - from) / 4;
  return std::ranges::none_of(
      blame.process(holder.process).heap.sources, [&](const HeapSource& at) {
        const Site& site = blame.OriginOf(at.stack).site;
        return site.users() && SiteKey(site) != SiteKey(holder.site) &&
               at.held.Low(from + margin, to - margin) != at.held.High(from + margin, to - margin);
      });
}

bool IsResult(const Blame& blame, const Finding& finding, const Holder& holder,
              const KeptBy& kept) {
  const inspect::Keeper& keeper = kept.keeper;
  const bool near_limit =
      finding.forecast && finding.forecast->TimeLeft().value_or(INT64_MAX) / kNearLimit <
                              finding.forecast->measured_over;
  if (keeper.how != inspect::How::kDirect || !holder.resource->in_bytes() || near_limit ||
      !blame.EndedWell(holder.process) || !RanAlone(blame, holder, finding.time, kept.seen)) {
    return false;
  }
  // A local of the call itself, seen while it ran.
  if (!keeper.users) return keeper.frame.has_value();
  const std::string root(keeper.path.begin(), std::ranges::find_if_not(keeper.path, IsInName));
  const std::string scope = keeper.frame ? keeper.frame->function : "<module>";
  return !root.empty() &&
         std::ranges::any_of(blame.FramesOf(holder.stack), [&](const Frame& frame) {
           if (frame.function != scope || !IsUsersPython(frame.file)) return false;
           const Site line = blame.SiteAt(frame);
           if (kept.site && !SameSite(*kept.site, line)) return false;
           // Or it is the object that the line calls, as in `model.fit()`.
           return Assigns(line.source, root) || (kept.of_library && Mentions(line.source, root) &&
                                                 blame.OriginOf(holder.stack).deep_in_package);
         });
}

Acquittal AcquittalOf(const Blame& blame, const Finding& finding, const Holder& holder) {
  KeptBy* kept = holder.kept_by.get();
  if (kept == nullptr) return Acquittal::kNone;
  if (kept->bounded() && kept->keeper.how != inspect::How::kGraph &&
      !GrewWhileFull(blame, holder, *kept) && BoundFits(finding, holder, *kept)) {
    return Acquittal::kBounded;
  }
  const bool result = finding.severity != Severity::kNote && IdiomOf(blame, holder) == nullptr &&
                      IsResult(blame, finding, holder, *kept);
  return result ? Acquittal::kResult : Acquittal::kNone;
}

}  // namespace

bool SurvivesAcquittal(const Blame& blame, Finding& finding) {
  if (!finding.cause->kind->grows || finding.holders.empty()) return true;
  const Holder& top = finding.holders[0];
  const Acquittal acquittal = AcquittalOf(blame, finding, top);
  if (acquittal == Acquittal::kNone) return true;
  // The heap's growing lines are one finding, and a leak may hide behind an innocent one.
  const auto guilty = std::ranges::find_if(finding.holders, [&](const Holder& other) {
    const bool own_story =
        other.kept_by ? !HaveSameKeeper(top, other) : !SameSite(top.site, other.site);
    return &other != &top && own_story && other.resource->in_bytes() &&
           other.amount.bytes >= kLeastNoted &&
           AcquittalOf(blame, finding, other) == Acquittal::kNone;
  });
  if (guilty != finding.holders.end()) {
    std::rotate(finding.holders.begin(), guilty, guilty + 1);
    return true;
  }
  top.kept_by->acquittal = acquittal;
  finding.severity = Severity::kNote;
  finding.forecast.reset();
  return top.resource->in_bytes() && top.amount.bytes >= kLeastNoted;
}

}  // namespace gputrace
