// System calls that bypass libc. Device memory and the simulator's own files are not the
// program's, so a tracer's libc hooks must not see them, and errno must not change.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdint>
#include <string>

#include "interpose/arch/cpu.h"

namespace gpusim {

// Returns -errno on failure.
template <typename... Arguments>
long Kernel(long number, Arguments... arguments) {
  const long words[6] = {(long)arguments...};
  return gputrace::interpose::RawSyscall(number, words[0], words[1], words[2], words[3], words[4],
                                         words[5]);
}

class File {
 public:
  File(const std::string& path, int flags)
      : fd_(Kernel(SYS_openat, AT_FDCWD, path.c_str(), flags | O_CLOEXEC, 0600)) {}
  ~File() {
    if (fd_ >= 0) Kernel(SYS_close, fd_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // Negative if the file could not be opened.
  long fd() const { return fd_; }

  // Sizes the file and maps it shared; null on failure.
  void* Map(uint64_t bytes) const {
    if (fd_ < 0 || Kernel(SYS_ftruncate, fd_, bytes) < 0) return nullptr;
    const long address = Kernel(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, 0);
    return address < 0 ? nullptr : reinterpret_cast<void*>(address);
  }

 private:
  const long fd_;
};

inline void Unlink(const std::string& path) { Kernel(SYS_unlinkat, AT_FDCWD, path.c_str(), 0); }

}  // namespace gpusim
