#include "tools/words/spelling.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace gputrace {
namespace {

// A shorter beginning could be anything's.
constexpr size_t kLeastBeginning = 3;

// With more than one slip in three letters, unrelated words match.
constexpr size_t kLettersPerSlip = 3;

// A slip is a letter that is missing, extra or wrong, or two that are swapped.
size_t Slips(const std::string& a, const std::string& b) {
  std::vector<std::vector<size_t>> slips(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& least = slips[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      least = std::min({slips[i - 1][j] + 1, slips[i][j - 1] + 1,
                        slips[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        least = std::min(least, slips[i - 2][j - 2] + 1);
    }
  }
  return slips[a.size()][b.size()];
}

}  // namespace

std::optional<std::string> Closest(std::string_view word, const std::vector<std::string>& names) {
  const std::string typed = absl::AsciiStrToLower(std::string(word));
  std::optional<std::string> closest;
  size_t fewest = SIZE_MAX;
  for (const std::string& name : names) {
    const std::string right = absl::AsciiStrToLower(name);
    const size_t slips = Slips(typed, right);
    const bool begins = std::min(typed.size(), right.size()) >= kLeastBeginning &&
                        (right.starts_with(typed) || typed.starts_with(right));
    const bool near = slips * kLettersPerSlip <= std::max(typed.size(), right.size());
    if (slips >= fewest || !(begins || near)) continue;
    closest = name;
    fewest = slips;
  }
  return closest;
}

}  // namespace gputrace
