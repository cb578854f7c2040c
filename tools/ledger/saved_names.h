// What reports read from the job's own files, kept so that they can be made without those files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace gputrace {

struct NativeSymbol {
  std::string function;  // Demangled, without parameters; empty if no symbol covers the address.
  std::string file;      // Empty without debug information.
  uint32_t line = 0;
};

// Why a source line is not quoted. Packs store these numbers.
enum class Withheld : uint8_t { kNo, kChanged, kUncertain, kGone, kUnreadable };

struct SavedLibrary {
  std::string version;
  std::string problem;  // Why it has no symbols, as from ElfSymbols::Open.
  std::map<uint64_t, std::vector<NativeSymbol>> symbols;
};

struct SavedNames {
  // By path and build id.
  std::map<std::pair<std::string, std::string>, SavedLibrary> libraries;
  // By file and line. Empty for a line that could not be quoted.
  std::map<std::pair<std::string, uint32_t>, std::string> lines;
  std::map<std::string, Withheld> withheld;  // By file.
};

}  // namespace gputrace
