// Abseil has these too, but where it has its own string_view they do not take the standard one.
#pragma once

#include <string_view>

namespace gputrace::inspect {

constexpr bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

constexpr bool DropPrefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

constexpr std::string_view TrimmedRight(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n\f") + 1);
}

constexpr std::string_view Trimmed(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  return TrimmedRight(text);
}

}  // namespace gputrace::inspect
