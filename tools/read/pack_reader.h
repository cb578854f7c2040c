// Opens a pack as the files that are in it. Their bytes are decompressed as they are read.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "tools/read/pack_layout.h"
#include "tools/read/trace.h"

namespace gputrace::pack {

// Errors complete "<path> ...". They are kUnimplemented for a newer format.

// Whether the file begins as a pack does, or is named as one.
bool IsPack(const std::filesystem::path& path);

absl::StatusOr<PackHeader> ReadPackHeader(const std::filesystem::path& path);

// Adds its files, names and gaps to `trace`. Damage that leaves some file readable is a gap.
absl::Status ReadPack(const std::filesystem::path& path, Trace& trace);

}  // namespace gputrace::pack
