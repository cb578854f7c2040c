// Tables of keepers, for `gputrace keepers` and the page.
#pragma once

#include <string>

#include "tools/render/json_values.h"
#include "tools/render/page.h"
#include "tools/views/keepers.h"

namespace gputrace {

std::string Title(const KeeperTable& table);
std::string Label(const inspect::Keeper& keeper);
std::string WhatItIs(const inspect::Keeper& keeper);         // "a list of 400 dicts, through views"
std::string WhatItKeeps(const inspect::Contents& contents);  // "256 MiB of arrays, 3 fds"
std::string WhatItMade(const KeeperRow::Source& source);

void WriteKeepers(const KeeperTable& table, Page& page);
Json Of(const KeeperRow& row);

}  // namespace gputrace
