// The files of /proc and /sys that are lines of text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"

namespace gputrace {

// Does nothing if the file cannot be read.
void ForEachLine(const std::filesystem::path& path,
                 const std::function<void(std::string_view)>& visit);

// Empty unless the file is one number.
std::optional<uint64_t> ReadFigure(const std::filesystem::path& path);

// Lines of "name 12" or "name: 12 kB", the latter as bytes. A name that repeats is summed.
class Figures {
 public:
  explicit Figures(const std::filesystem::path& path);

  bool Has(std::string_view name) const { return figures_.contains(std::string(name)); }
  // 0 for one that is missing.
  uint64_t operator[](std::string_view name) const;

 private:
  absl::flat_hash_map<std::string, uint64_t> figures_;
};

}  // namespace gputrace
