// What is at the other end of an fd, which may be no terminal at all.
#pragma once

#include <cstddef>
#include <optional>

namespace gputrace {

class Terminal {
 public:
  explicit Terminal(int fd) : fd_(fd) {}

  // Whether it is a terminal that understands escape sequences.
  bool Capable() const;

  // Whether it is this process's terminal, and the process is not in the background.
  bool InForeground() const;

  // $COLUMNS overrides the width of a terminal.
  std::optional<size_t> Columns() const;
  std::optional<size_t> Lines() const;

 private:
  int fd_;
};

}  // namespace gputrace
