// Names and source lines from what a pack has saved.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tools/ledger/saved_names.h"
#include "tools/ledger/stack_table.h"
#include "tools/symbolize/elf_symbols.h"

namespace gputrace {

// In these, `saved` may be null. What it lacks is left to the files on this machine.

absl::StatusOr<std::unique_ptr<ElfSymbols>> OpenSymbols(const SavedNames* saved,
                                                        const Library& library);
std::optional<std::string> SavedVersion(const SavedNames* saved, const Library& library);

}  // namespace gputrace
