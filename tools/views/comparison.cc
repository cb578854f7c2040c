#include "tools/views/comparison.h"

#include <algorithm>
#include <tuple>

#include "spdlog/fmt/fmt.h"
#include "tools/symbolize/ownership.h"

namespace gputrace {
namespace {

// Two runs of one job differ by chance in how full their queues got, and in their speed.
constexpr double kLeastRatio = 2;

// The two runs' files may lie in different folders, and an edit moves lines but keeps functions.
using Function = std::tuple<ResourceId, std::string, std::string>;
using Lines = std::map<uint32_t, Trend>;

// The runs may have different numbers of ranks and workers, so the worst process speaks for a site.
std::map<Function, Lines> ByFunction(const std::vector<Trend>& trends) {
  std::map<Function, Lines> functions;
  for (const Trend& trend : trends) {
    const Site& site = trend.holder.site;
    Trend& worst = functions[{trend.holder.resource, std::string(BaseName(site.file)),
                              site.function}][site.line];
    if (std::pair(trend.per_second(), trend.peak()) >= std::pair(worst.per_second(), worst.peak()))
      worst = trend;
  }
  return functions;
}

// Lines with the same text are one site, then those with the same number, then the rest in order if
// as many are left on each side.
std::vector<GrowthDifference> Pair(Lines good, Lines bad) {
  std::vector<GrowthDifference> pairs;
  const auto pair_where = [&](auto same) {
    std::erase_if(bad, [&](const auto& line) {
      const auto twin = std::ranges::find_if(good, [&](const auto& other) {
        return same(line.second.holder.site, other.second.holder.site);
      });
      if (twin == good.end()) return false;
      pairs.push_back({twin->second, line.second});
      good.erase(twin);
      return true;
    });
  };
  const auto unquoted = [](const Site& a, const Site& b) {
    return a.source.empty() || b.source.empty();
  };
  pair_where([](const Site& a, const Site& b) { return a.line == b.line && a.source == b.source; });
  pair_where([&](const Site& a, const Site& b) { return !unquoted(a, b) && a.source == b.source; });
  pair_where([](const Site& a, const Site& b) { return a.line == b.line; });
  if (good.size() == bad.size()) pair_where(unquoted);
  for (const auto& [line, trend] : good) pairs.push_back({trend, {}});
  for (const auto& [line, trend] : bad) pairs.push_back({{}, trend});
  return pairs;
}

bool Differs(const GrowthDifference& pair) {
  const auto [slower, faster] = std::minmax({pair.good.per_second(), pair.bad.per_second()});
  const auto [lower, higher] = std::minmax({pair.good.peak(), pair.bad.peak()});
  // What grows in both peaks higher in the longer run.
  if (faster > 0) return faster >= kLeastRatio * slower;
  return static_cast<double>(higher) >= kLeastRatio * static_cast<double>(lower) &&
         static_cast<double>(higher - lower) >= pair.shown().Step();
}

std::vector<GrowthDifference> CompareGrowth(const RunProfile& good, const RunProfile& bad) {
  std::map<Function, std::pair<Lines, Lines>> functions;
  for (auto& [key, lines] : ByFunction(good.trends)) functions[key].first = std::move(lines);
  for (auto& [key, lines] : ByFunction(bad.trends)) functions[key].second = std::move(lines);
  std::vector<GrowthDifference> differences;
  for (const auto& [key, sides] : functions) {
    std::ranges::copy_if(Pair(sides.first, sides.second), std::back_inserter(differences), Differs);
  }
  std::ranges::stable_sort(differences, std::greater(), [](const GrowthDifference& pair) {
    const double unit = pair.shown().Step();
    return std::pair(
        (pair.bad.per_second() - pair.good.per_second()) / unit,
        (static_cast<double>(pair.bad.peak()) - static_cast<double>(pair.good.peak())) / unit);
  });
  return differences;
}

std::vector<Finding> AlarmsOnlyIn(const Report& one, const Report& other) {
  const auto identity = [](const Finding& finding) {
    const Site site = BlamedSite(finding) != nullptr ? *BlamedSite(finding) : Site();
    return std::tuple(finding.cause, finding.severity, std::string(BaseName(site.file)),
                      site.function);
  };
  std::vector<Finding> only;
  std::ranges::copy_if(one.findings, std::back_inserter(only), [&](const Finding& finding) {
    return finding.severity != Severity::kNote &&
           std::ranges::count(other.findings, identity(finding), identity) == 0;
  });
  return only;
}

std::string Listed(const std::set<SetupValue>& values, bool with_detail) {
  std::set<std::string> texts;
  for (const auto& [text, detail] : values) {
    const bool more = with_detail && !detail.empty() && detail != text;
    texts.insert(more ? fmt::format("{} ({})", text, detail) : text.empty() ? "(empty)" : text);
  }
  return fmt::format("{}", fmt::join(texts, ", "));
}

void CompareSetups(Setup good, Setup bad, Comparison& comparison) {
  std::vector<std::string_view> unknown;
  for (const std::string_view topic : kSetupTopics) {
    if (!good.contains(topic) || !bad.contains(topic)) {
      unknown.push_back(topic);
      continue;
    }
    for (const auto& [name, values] : bad[topic]) good[topic].try_emplace(name);
    const size_t before = comparison.setup.size();
    for (const auto& [name, ours] : good[topic]) {
      const std::set<SetupValue>& theirs = bad[topic][name];
      if (ours == theirs) continue;
      const bool subtle = Listed(ours, false) == Listed(theirs, false);
      comparison.setup.push_back({topic, name, Listed(ours, subtle), Listed(theirs, subtle)});
    }
    if (comparison.setup.size() == before && !good[topic].empty()) comparison.same.push_back(topic);
  }
  if (unknown.empty()) return;
  comparison.gaps.push_back(fmt::format("Not compared: {}. Only a run with a monitor records them.",
                                        fmt::join(unknown, ", ")));
}

}  // namespace

RunProfile ProfileOf(const Blame& blame, Report report, const std::vector<LibraryRow>& libraries) {
  RunProfile profile = {std::move(report), {}, SetupOf(blame.ledger(), libraries)};
  for (ProcessId id = 0; id < blame.ledger().processes.size(); ++id)
    std::ranges::move(TrendsOf(blame, id), std::back_inserter(profile.trends));
  return profile;
}

Comparison Compare(RunProfile good, RunProfile bad) {
  Comparison comparison = {.only_good = AlarmsOnlyIn(good.report, bad.report),
                           .only_bad = AlarmsOnlyIn(bad.report, good.report),
                           .growth = CompareGrowth(good, bad)};
  CompareSetups(good.setup, bad.setup, comparison);
  for (const std::string& gap : good.report.gaps) comparison.gaps.push_back("Good run: " + gap);
  for (const std::string& gap : bad.report.gaps) comparison.gaps.push_back("Bad run: " + gap);
  comparison.good = std::move(good);
  comparison.bad = std::move(bad);
  return comparison;
}

}  // namespace gputrace
