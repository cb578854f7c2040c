// One line of a file of suppressions.
#pragma once

#include <cstdint>
#include <string>

namespace gputrace {

struct SuppressionRule {
  enum class Field { kLibrary, kFunction, kFile };

  Field field = Field::kLibrary;
  std::string pattern;
  uint32_t line = 0;  // In a file that matches; 0 for any.

  std::string text;  // As reports show it.
  std::string source;
  uint64_t source_line = 0;
};

}  // namespace gputrace
