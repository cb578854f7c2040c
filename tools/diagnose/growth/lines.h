// Which of a process's stacks grow. A leak may show in one line whose stacks vary, in one stack of
// a busy line, or only in the sum of many lines.
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/growth/judge.h"

namespace gputrace {

struct Strand {
  std::string line;  // Equal for stacks that are to be judged together.
  Floors floors;
  double wander = 0;  // The variance of an estimate's change, while the truth stays as it is.
};

struct GrowingLine {
  Growth growth;
  std::vector<size_t> strands;  // Those that gained, the one that gained most first.
};

std::vector<GrowingLine> FindGrowingLines(const std::vector<Strand>& strands, const Work& work,
                                          uint64_t least);

uint64_t GainOf(const std::vector<GrowingLine>& lines);

}  // namespace gputrace
