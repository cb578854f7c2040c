// Names and source lines for addresses in one ELF file.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/ledger/saved_names.h"

namespace gputrace {

class ElfSymbols {
 public:
  // Fails, with a phrase that completes "<path> ...", if the file is gone, is no ELF file, or no
  // longer has the raw `build_id` (unchecked when empty). Never uses the network.
  static absl::StatusOr<std::unique_ptr<ElfSymbols>> Open(const std::string& path,
                                                          const std::string& build_id);
  virtual ~ElfSymbols() = default;

  // `address` is as in the file. Inlined calls come first, innermost first; never empty.
  virtual std::vector<NativeSymbol> Lookup(uint64_t address) = 0;
};

}  // namespace gputrace
