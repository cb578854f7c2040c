#include "tools/diagnose/growth/lines.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tools/ledger/less.h"

namespace gputrace {
namespace {

// The judge tries many stretches, and chance must not fill one.
constexpr double kSureDeviations = 4;

using Indices = std::vector<size_t>;

class LineSearch {
 public:
  LineSearch(const std::vector<Strand>& strands, const Work& work, uint64_t least)
      : strands_(strands), work_(work), least_(least) {}

  std::vector<GrowingLine> Run() {
    std::map<std::string_view, Indices> lines;
    for (size_t i = 0; i < strands_.size(); ++i) lines[strands_[i].line].push_back(i);
    std::vector<Indices> quiet;
    for (auto& [key, line] : lines) {
      const Growth whole = Judge(line);
      const size_t known = found_.size();
      for (const size_t strand : line) {
        if (whole.lasting() || line.size() == 1) break;
        const Growth own = Judge({strand});
        if (whole.growing() ? own.lasting() : own.growing()) Keep(own, {strand});
      }
      if (found_.size() != known) continue;
      if (whole.growing()) {
        Keep(whole, line);
      } else {
        quiet.push_back(std::move(line));
      }
    }
    JudgeTogether(quiet);
    return std::move(found_);
  }

 private:
  Floors Sum(const Indices& some) const {
    std::vector<Floors> parts;
    for (const size_t i : some) parts.push_back(strands_[i].floors);
    return SumOf(parts);
  }

  Growth Judge(const Indices& some) const {
    double wander = 0;
    for (const size_t i : some) wander += strands_[i].wander;
    const auto sure = static_cast<uint64_t>(std::min(kSureDeviations * std::sqrt(wander), 1e18));
    return JudgeGrowth(Sum(some), work_, std::max(least_, sure));
  }

  void Keep(const Growth& growth, Indices some) {
    const auto gain = [&](size_t i) {
      const Floors& floors = strands_[i].floors;
      return Less(FloorAt(floors, growth.top), FloorAt(floors, growth.from - 1));
    };
    std::erase_if(some, [&](size_t i) { return gain(i) == 0; });
    std::ranges::stable_sort(some, std::greater(), gain);
    if (!some.empty()) found_.push_back({growth, std::move(some)});
  }

  // A start-up whose steps each take something also climbs, so each line must gain again and again.
  void JudgeTogether(const std::vector<Indices>& lines) {
    Indices all;
    for (const Indices& line : lines) all.insert(all.end(), line.begin(), line.end());
    const Growth whole = lines.size() > 1 ? Judge(all) : Growth();
    if (!whole.growing()) return;
    Indices repeating;
    for (const Indices& line : lines) {
      const Floors floors = Sum(line);
      const uint64_t early = FloorAt(floors, whole.from + whole.span() / 3);
      const uint64_t late = FloorAt(floors, whole.to - whole.span() / 3);
      if (early < late && late < FloorAt(floors, whole.top))
        repeating.insert(repeating.end(), line.begin(), line.end());
    }
    if (const Growth growth = Judge(repeating); growth.growing()) Keep(growth, repeating);
  }

  const std::vector<Strand>& strands_;
  const Work& work_;
  uint64_t least_;
  std::vector<GrowingLine> found_;
};

}  // namespace

std::vector<GrowingLine> FindGrowingLines(const std::vector<Strand>& strands, const Work& work,
                                          uint64_t least) {
  return LineSearch(strands, work, least).Run();
}

uint64_t GainOf(const std::vector<GrowingLine>& lines) {
  uint64_t gain = 0;
  for (const GrowingLine& line : lines) gain += line.growth.gain;
  return gain;
}

}  // namespace gputrace
