#include "tools/system/kernel_figures.h"

#include <charconv>
#include <fstream>

#include "absl/strings/numbers.h"
#include "tools/system/file.h"

namespace gputrace {

void ForEachLine(const std::filesystem::path& path,
                 const std::function<void(std::string_view)>& visit) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) visit(line);
}

std::optional<uint64_t> ReadFigure(const std::filesystem::path& path) {
  constexpr size_t kLongest = 32;
  uint64_t value = 0;
  return absl::SimpleAtoi(File(path).Read(0, kLongest), &value) ? std::optional(value)
                                                                : std::nullopt;
}

Figures::Figures(const std::filesystem::path& path) {
  ForEachLine(path, [&](std::string_view line) {
    const size_t name_end = line.find_first_of(": ");
    const size_t start = line.find_first_not_of(": \t", name_end);
    uint64_t value = 0;
    if (start == std::string_view::npos ||
        std::from_chars(&line[start], line.data() + line.size(), value).ec != std::errc()) {
      return;
    }
    figures_[std::string(line.substr(0, name_end))] += line.ends_with(" kB") ? value << 10 : value;
  });
}

uint64_t Figures::operator[](std::string_view name) const {
  const auto found = figures_.find(std::string(name));
  return found != figures_.end() ? found->second : 0;
}

}  // namespace gputrace
