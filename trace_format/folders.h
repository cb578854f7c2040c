// Looking into the folders of runs with bare system calls, as the library must and the command can.
//
// `System` has Call(number, arguments...), which returns -errno on failure, and Setting(name). Fds
// are open for a moment.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string_view>

#include "trace_format/names.h"

namespace gputrace::format {

using LongPath = Text<4096>;

template <typename System>
class OpenFile {
 public:
  OpenFile(long folder, const char* name, int flags)
      : fd_(System::Call(SYS_openat, folder, name, flags | O_CLOEXEC | O_NONBLOCK,
                         S_IRUSR | S_IWUSR)) {}
  ~OpenFile() {
    if (ok()) System::Call(SYS_close, fd_);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  bool ok() const { return fd_ >= 0; }
  long fd() const { return fd_; }  // -errno when not ok.

  // Calls `visit` with each visible name in a folder, followed by a NUL, until it returns false.
  void ForEachName(std::span<char> buffer, auto visit) const {
    System::Call(SYS_lseek, fd_, 0, SEEK_SET);
    for (long size = 0;
         (size = System::Call(SYS_getdents64, fd_, buffer.data(), buffer.size())) > 0;) {
      for (long at = 0; at < size;) {
        const char* name = buffer.data() + at + offsetof(dirent64, d_name);
        if (*name != '.' && !visit(std::string_view(name))) return;
        uint16_t length = 0;
        memcpy(&length, buffer.data() + at + offsetof(dirent64, d_reclen), sizeof length);
        at += length;
      }
    }
  }

 private:
  long fd_;
};

// Whether gputrace gave a file of a run's folder its name. The user may keep others there.
inline bool IsRunFile(std::string_view name) {
  constexpr std::array<std::string_view, 8> kEndings = {kTraceSuffix, ".gtrace.tmp", "-folded.tmp",
                                                        ".control",   ".lock",       ".spool",
                                                        ".reported",  ".seat"};
  if (std::ranges::none_of(kEndings, [&](auto ending) { return name.ends_with(ending); }))
    return false;
  constexpr size_t kHashSize = 8;  // Of a place.
  for (size_t at = name.find('-'); at != name.npos; at = name.find('-', at + 1)) {
    if (name.find_first_not_of("0123456789abcdef", at + 1) == at + 1 + kHashSize) return true;
  }
  return false;
}

inline bool IsOfPlace(std::string_view name, std::string_view place) {
  return name.size() > place.size() && name.starts_with(place) &&
         (name[place.size()] == '-' || name[place.size()] == '.');
}

// The default folder lands in the user's checkout. One that they `chose` may hold files of theirs,
// unless it has the default's name and has just been `made`. Returns whether it wrote the file.
template <typename System>
bool KeepOutOfGit(std::string_view runs, bool chose, bool made, LongPath& scratch) {
  while (runs.ends_with('/')) runs.remove_suffix(1);
  const std::string_view last(runs.begin() + (runs.rfind('/') + 1), runs.end());
  if (chose && !(made && last == kDefaultDir)) return false;
  constexpr std::string_view kText = "# Written by gputrace.\n*\n";
  rlimit largest = {};
  System::Call(SYS_getrlimit, RLIMIT_FSIZE, &largest);
  if (largest.rlim_cur < kText.size()) return false;  // The write would raise SIGXFSZ.
  scratch.Clear() << runs << "/.gitignore";
  const OpenFile<System> file(AT_FDCWD, scratch.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return false;
  if (System::Call(SYS_write, file.fd(), kText.data(), kText.size()) > 0) return true;
  System::Call(SYS_unlinkat, AT_FDCWD, scratch.c_str(), 0);
  return false;
}

}  // namespace gputrace::format
