// An owned fd, and the few things that the command does with one.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace gputrace {

class File {
 public:
  explicit File(int fd = -1) : fd_(fd) {}
  // Never waits for the other end of a FIFO.
  explicit File(const std::filesystem::path& path, int flags = O_RDONLY)
      : fd_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0600)) {}
  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~File() {
    if (ok()) close(fd_);
  }

  bool ok() const { return fd_ >= 0; }
  int fd() const { return fd_; }

  // Shorter at the end of the file, or at an error.
  std::string Read(uint64_t offset, size_t size) const {
    std::string bytes(size, '\0');
    size_t done = 0;
    while (done < size) {
      const ssize_t got = pread(fd_, &bytes[done], size - done, static_cast<off_t>(offset + done));
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) break;
      done += got;
    }
    bytes.resize(done);
    return bytes;
  }

  // Where the hole at `offset` ends, which may be with the file; or `offset` if there is none.
  uint64_t SkipHole(uint64_t offset) const {
    off_t next = lseek(fd_, static_cast<off_t>(offset), SEEK_DATA);
    if (next < 0 && errno == ENXIO) next = lseek(fd_, 0, SEEK_END);
    return next > 0 && static_cast<uint64_t>(next) > offset ? next : offset;
  }

  bool Write(uint64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t put = pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (put < 0 && errno == EINTR) continue;
      if (put <= 0) return false;
      bytes.remove_prefix(put);
      offset += put;
    }
    return true;
  }

 private:
  int fd_;
};

// A header or a number as it lies in a file. The view lasts as long as `value`.
template <typename Value>
  requires std::is_trivially_copyable_v<Value>
std::string_view BytesOf(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Calls `visit` with each entry of a folder, and stops quietly at an error.
void ForEachEntry(const std::filesystem::path& folder, auto visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    visit(at->path());
  }
}

}  // namespace gputrace
