#include "tools/cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "absl/strings/numbers.h"
#include "tools/read/setting.h"

namespace gputrace {
namespace {

// A serial line or a new pseudo-terminal has a size of zero.
std::optional<size_t> Size(int fd, unsigned short winsize::* side) {
  winsize size = {};
  if (ioctl(fd, TIOCGWINSZ, &size) != 0 || size.*side == 0) return std::nullopt;
  return size.*side;
}

}  // namespace

bool Terminal::Capable() const {
  return isatty(fd_) != 0 && !Setting("TERM").empty() && Setting("TERM") != "dumb";
}

bool Terminal::InForeground() const { return tcgetpgrp(fd_) == getpgrp(); }

std::optional<size_t> Terminal::Columns() const {
  size_t columns = 0;
  if (isatty(fd_) != 0 && absl::SimpleAtoi(Setting("COLUMNS"), &columns) && columns != 0)
    return columns;
  return Size(fd_, &winsize::ws_col);
}

std::optional<size_t> Terminal::Lines() const { return Size(fd_, &winsize::ws_row); }

}  // namespace gputrace
