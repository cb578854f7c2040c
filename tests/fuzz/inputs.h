// Runs and packs in a form that survives mutation. Their parts lie end to end and are found by
// their magic numbers; lengths, checksums and compression are supplied as the files are written.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tools/system/file.h"

namespace gputrace::fuzz {

// The stretches of `input` that each begin with `magic`.
std::vector<std::string_view> SplitAt(std::string_view input, std::string_view magic);

// A folder of this process's own, emptied by each call.
const std::filesystem::path& EmptyFolder();

std::string InputOfRun(const std::filesystem::path& run);
void WriteRun(std::string_view input, const std::filesystem::path& run);

std::string InputOfPack(const std::filesystem::path& pack);
void WritePack(std::string_view input, const std::filesystem::path& pack);

}  // namespace gputrace::fuzz
