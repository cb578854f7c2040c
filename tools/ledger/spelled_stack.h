// A stack that a monitor has read, as its records have it: with its own names, since a monitor's
// file defines none.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tools/ledger/stack_table.h"

namespace gputrace {

struct SpelledStack {
  static SpelledStack Of(const StackTable& table, StackId stack);

  // A library that is among the process's `known` ones keeps the path by which that loaded it.
  StackId AddTo(StackTable& table, std::span<const uint32_t> known,
                const std::string& directory) const;

  std::string names;  // Each ends with a NUL.
  // Three varints for each frame, outermost first. A Python frame has the indices of its file and
  // function, and twice its line, plus 1 for an entry frame. A native one has those of its library
  // and of that's build id in hexadecimal, and twice its address, plus 1 in the interpreter.
  std::string python;
  std::string native;
};

}  // namespace gputrace
