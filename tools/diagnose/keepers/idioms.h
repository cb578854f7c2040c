// What is known of particular libraries' ways of keeping things. The general cure must be right
// without it.
#pragma once

#include <string_view>

#include "tools/diagnose/blame.h"

namespace gputrace {

struct Idiom {
  enum class Sign {
    kKeeper,  // The keeper's type, its owner, or a type on the path to it.
    kKept,    // A type of what it keeps.
    kStack,   // A file on the holder's stack.
    kUnkept,  // The same, unless a variable of the user's keeps it.
  };

  Sign sign;
  std::string_view pattern;              // Any part of that.
  const ResourceId* resource = nullptr;  // If it is about only one.
  std::string_view cure;
};

// Null if none fits.
const Idiom* IdiomOf(const Blame& blame, const Holder& holder);

}  // namespace gputrace
