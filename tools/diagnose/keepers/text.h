// Keepers and their cures, in words.
#pragma once

#include <string>

#include "tools/diagnose/blame.h"

namespace gputrace {

// "a list of 400 dicts in train, through the autograd graph"
std::string Describe(const inspect::Keeper& keeper);

// For a finding that has its own words: says what keeps its top holder, and replaces the cure by
// the one for that keeper.
void TellOfKeeper(const Blame& blame, Finding& finding);

}  // namespace gputrace
