#include "tools/diagnose/text.h"

#include <algorithm>

#include "tools/diagnose/keepers/text.h"
#include "tools/diagnose/nccl/nccl_report.h"
#include "tools/diagnose/nccl/nccl_wording.h"
#include "tools/diagnose/suppressions.h"

namespace gputrace {
namespace {

constexpr size_t kRunnersUp = 2;
// A holder of under a tenth would not have saved the job by letting go.
constexpr uint64_t kRunnerUpShare = 10;

void TellOfRule(const SuppressionRule& rule, Words& out) {
  const auto& other = out.finding.unsuppressed;
  if (!other) return out.Say("`{}` matches, but an error is never suppressed.", rule.text);
  out.SayAt(other->site, "`{}` matches the top holder, but not the {} from", rule.text,
            OrderOf(*other) == Order::kByBytes ? Bytes(other->amount.bytes)
                                               : Count(other->amount.count, other->what));
}

// Growth tells of its line better than the table of a kill does.
void TellInFull(const Finding& growth, Finding& kill) {
  std::vector<Evidence> told = {{growth.summary + "."}};
  for (const Evidence& line : growth.evidence) {
    if (!line.site) continue;
    told.push_back(line);
    std::erase_if(kill.evidence,
                  [&](const Evidence& own) { return own.site && SameSite(*own.site, *line.site); });
  }
  kill.evidence.insert(kill.evidence.begin() + 1, told.begin(), told.end());
  kill.advice.insert(kill.advice.begin(), growth.advice.begin(), growth.advice.end());
}

void TellOfEffect(const Finding& effect, Words& out) {
  const std::vector<Holder>& held = effect.holders;
  switch (effect.mention) {
    case Mention::kNone:
      return;
    case Mention::kHeapToo:
      return out.SayAt(held[0].site, "The heap grew too, by about {} from",
                       Bytes(held[0].amount.bytes));
    case Mention::kLeftBehind:
    case Mention::kSummary:
      return out.Say("{}.", effect.summary);
    case Mention::kStacks:
      return out.Say("{}. That may be their stacks.", effect.summary);
    case Mention::kPinsGaps:
      return out.SayAt(held[0].site, "What lives on, and so holds the gaps in place, is {} from",
                       Bytes(TotalOf(held).bytes));
    case Mention::kLedTo:
      return out.Say("It led to this: {}.", effect.summary);
    case Mention::kInFull:
      return TellInFull(effect, out.finding);
    case Mention::kItsCure:
      if (!effect.advice.empty()) out.finding.advice = effect.advice;
      return;
    case Mention::kNcclSaysOnly:
      return out.Say("NCCL reports this only as {}, from {}.", effect.failure->error,
                     effect.failure->call);
    case Mention::kThen:
      return out.Say("Then: {}.", effect.summary);
    case Mention::kWhereTheyStand:
      // Where the calls differ, that is the cure.
      if (out.finding.Is(causes::kMissingRank) && !out.finding.own_cure)
        out.finding.advice = effect.advice;
      return;
    case Mention::kLeftWaiting:
      const size_t others = effect.parting->ranks[0] == effect.ranks ? 1 : 0;
      return out.SayAt(held[others].site, "That left {} waiting in {}",
                       Ranks(effect.parting->ranks[others]), held[others].what);
  }
}

}  // namespace

void Words::Headline(std::string_view what) {
  Summarise("{}: {} failed with {} {}{}", what, CallName(call().call), call().error, WhoAndWhen(),
            WhatFollowed());
  const bool recovered =
      call().sequel == Sequel::kRecovered || call().sequel == Sequel::kSeemedToRecover;
  if (recovered && refusal().earlier_runs != 0)
    Summarise(" {}", Count(refusal().earlier_runs + 1, "time"));
}

std::string Words::WhoAndWhen() const {
  return fmt::format("({}, {} in)", blame.Who(call().process), Duration(call().time));
}

std::string Words::WhatFollowed() const {
  static constexpr std::array kSequels = {"",
                                          ", and the job recovered",
                                          ", and the job recovered",
                                          ", though the job ended well",
                                          ", though the job went on",
                                          ", and the process went on"};
  return kSequels[static_cast<size_t>(call().sequel)];
}

void PutIntoWords(const Blame& blame, Finding& finding) {
  for (Finding& effect : finding.effects) PutIntoWords(blame, effect);
  Words out(blame, finding);
  finding.facts.PutInto(out);
  TellOfKeeper(blame, finding);
  if (finding.failure && finding.failure->sequel == Sequel::kSeemedToRecover) {
    const Ending& ending = blame.process(blame.RootOf(out.call().process)).ending;
    out.Say("The same call worked again, but the job {} {} later: this may be why.",
            Describe(ending), Duration(std::max<Time>(ending.time - finding.time, 0)));
  }
  if (finding.despite) TellOfRule(blame.rules()[*finding.despite], out);
  for (const Finding& effect : finding.effects) {
    if (effect.mention < Mention::kSummary) TellOfEffect(effect, out);
  }
  if (finding.repeats != 0)
    out.Say("The same happened in {}.", Count(finding.repeats, "other process"));
  for (const Finding& effect : finding.effects) {
    if (effect.mention >= Mention::kSummary) TellOfEffect(effect, out);
  }
}

void AddRunnersUp(Finding& finding, const std::vector<Holder>& holders, Order order,
                  uint64_t total) {
  for (size_t i = 1; i < holders.size() && i <= kRunnersUp; ++i) {
    const Holder& holder = holders[i];
    if (Weight(holder.amount, order) < total / kRunnerUpShare) break;
    std::string text = "Also held: " + Count(holder.amount.count, holder.what);
    if (order == Order::kByBytes) text += ", " + Bytes(holder.amount.bytes);
    if (holder.untraced && order == Order::kByBytes) {
      finding.evidence.push_back(
          {fmt::format("Another {} is not traced.", Bytes(holder.amount.bytes))});
    } else if (holder.site.via == Site::Via::kUnknown) {
      finding.evidence.push_back({text + (holder.before_attach ? ", from before the attach."
                                          : holder.inherited   ? ", inherited."
                                                               : ".")});
    } else {
      finding.evidence.push_back({text + ", from", holder.site});
    }
  }
}

std::string CommonSize(const Holder& holder) {
  const auto common =
      std::ranges::max_element(holder.sizes, {}, [](const auto& size) { return size.second; });
  if (common == holder.sizes.end() || common->second < 2 ||
      common->second * 4 < holder.amount.count * 3) {
    return "";
  }
  return fmt::format("{}{} each", common->second == holder.amount.count ? "" : "mostly ",
                     Bytes(common->first));
}

}  // namespace gputrace
