// What --help prints. Each returns the exit status.
#pragma once

#include <span>

#include "tools/cli/command_line.h"

namespace gputrace {

int PrintHelp(std::span<const Command* const> commands, int fd);
int PrintHelp(const Command& command, std::span<const CommandLine::Option> options);

}  // namespace gputrace
