#include "tools/monitor/watched_process.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "tools/monitor/task_watch.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

constexpr long kPidfdOpen = 434;  // The same on every processor.
constexpr size_t kNamesInSample = 256;
// With no fd left to read /proc, every process would seem to have ended.
constexpr int kSpareFds = 16;

// Since Linux 6.15 a pidfd tells how its process ended, also to others than the parent.
std::optional<int> StatusThrough(const File& pidfd) {
  struct Info {
    uint64_t mask;
    uint64_t cgroup;
    std::array<uint32_t, 11> ids;
    int32_t wait_status;
  };
  constexpr uint64_t kExit = 8;  // PIDFD_INFO_EXIT
  Info info = {.mask = kExit};
  if (ioctl(pidfd.fd(), _IOWR(0xff, 11, Info), &info) != 0 || (info.mask & kExit) == 0)
    return std::nullopt;
  return info.wait_status;
}

std::string Ranges(const std::vector<uint64_t>& numbers) {
  std::string bytes;
  uint64_t next = 0;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    std::array<char, 2 * format::kMaxVarintSize> pair = {};
    bytes.append(
        pair.data(),
        format::PutVarint(format::PutVarint(pair.data(), numbers[first] - next), last - first + 1));
    next = numbers[last] + 1;
  }
  return bytes;
}

}  // namespace

WatchedProcess::WatchedProcess(pid_t pid, uint64_t seen)
    : pid_(pid), seen_(seen), pidfd_(static_cast<int>(syscall(kPidfdOpen, pid, 0))) {
  if (pidfd_.fd() + kSpareFds >= sysconf(_SC_OPEN_MAX)) pidfd_ = File();
  const auto state = StateOf(pid);
  if (!state) return;
  parent_ = state->parent;
  if (state->started > seen) pidfd_ = File();
  // The first sample may be seconds away, and a forked child's own growth must not pass for what
  // it inherited.
  last_sample_.first_anonymous =
      std::min(SampleOf(pid).value_or(format::Sample()).anonymous,
               SampleOf(state->parent).value_or(format::Sample()).anonymous);
}

std::optional<format::Sample> WatchedProcess::Memory() const {
  auto sample = SampleOf(pid_);
  if (sample) sample->first_anonymous = last_sample_.first_anonymous;
  return sample;
}

std::optional<format::Ended> WatchedProcess::Ending() const {
  pollfd exited = {.fd = pidfd_.fd(), .events = POLLIN};
  if (pidfd_.ok() && poll(&exited, 1, 0) == 0) return std::nullopt;
  const auto state = StateOf(pid_);
  const bool same = state && state->started <= seen_;
  if (same && !state->dead) return std::nullopt;
  // /proc shows a status of 0 to those who may not know.
  const std::optional<int> status =
      same && state->wait_status != 0 ? state->wait_status : StatusThrough(pidfd_);
  return format::Ended{0, static_cast<uint64_t>(pid_), status.has_value(),
                       static_cast<uint64_t>(status.value_or(0))};
}

void WatchedProcess::Sample(TraceWriter& writer, bool at_failure) {
  WatchTasks(writer, pid_, at_failure, most_threads_);
  const uint64_t began = MonotonicNow();
  const auto fds = FdsOf(pid_);
  const uint64_t listed = MonotonicNow();
  // A process that is exiting loses its memory before its fds, so this shows that they were whole.
  const auto sample = Memory();
  if (!sample) return;
  last_sample_ = *sample;
  writer.Write(listed, *sample);
  if (!fds) return;
  std::vector<uint64_t> named;
  std::ranges::set_difference(*fds, at_failure ? std::vector<uint64_t>() : last_fds_,
                              std::back_inserter(named));
  if (!at_failure) named.resize(std::min(named.size(), kNamesInSample));
  for (const uint64_t fd : named) {
    writer.Write(listed, format::FdName{sample->pid, fd, {FdTarget(pid_, fd)}});
  }
  writer.Write(listed, format::FdListing{sample->pid, listed - began, {Ranges(*fds)}, at_failure});
  last_fds_ = *fds;
}

}  // namespace gputrace
