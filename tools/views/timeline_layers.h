// From the ledger's histories and series to the layers of a timeline. Each function gives the
// timeline its span too.
#pragma once

#include <set>
#include <string>

#include "tools/diagnose/blame.h"
#include "tools/views/timeline.h"

namespace gputrace {

// By site, from the accounts of its processes. `blamed` has site keys.
void LayerBySite(const Blame& blame, const std::set<std::string>& blamed, Timeline& timeline);

// The tensors of its one process, by role. `user` is that process at its peak or its failure, and
// tells what each stack's tensors are for.
void LayerByRole(const Blame& blame, const CardUser& user, Timeline& timeline);

// All that the job held in a cgroup or on a machine.
void LayerByProcess(const Blame& blame, const MemoryScope& scope, Timeline& timeline);

// What the memory of its one process was made of.
void LayerByPart(const Blame& blame, Timeline& timeline);

}  // namespace gputrace
