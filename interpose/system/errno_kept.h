#pragma once

#include <cerrno>

namespace gputrace::interpose {

class ErrnoKept {
 public:
  ErrnoKept() = default;
  ~ErrnoKept() { errno = saved_; }
  ErrnoKept(const ErrnoKept&) = delete;
  ErrnoKept& operator=(const ErrnoKept&) = delete;

 private:
  int saved_ = errno;
};

}  // namespace gputrace::interpose
