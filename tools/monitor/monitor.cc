#include "tools/monitor/monitor.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "spdlog/fmt/fmt.h"
#include "tools/ledger/time.h"
#include "tools/monitor/control_file.h"
#include "tools/monitor/surroundings.h"
#include "tools/monitor/written_files.h"
#include "tools/read/trace.h"
#include "tools/system/proc.h"
#include "tools/system/system_calls.h"
#include "trace_format/names.h"
#include "trace_format/seats.h"

namespace gputrace {
namespace {

using format::MonitorState;

// Often at first, then a fiftieth of the run so far, and never more than 0.5% of a core.
constexpr uint64_t kFirstInterval = 100 * kMillisecond;
constexpr uint64_t kLongestInterval = 10'000 * kMillisecond;
constexpr uint64_t kIntervalsPerRun = 50;
constexpr uint64_t kRestPerSample = 200;
// Looking for new files takes longer as they pile up, and a build starts thousands of processes.
constexpr uint64_t kRestPerSearch = 50;
// A killed process rings no bell. One that has rung is about to be gone.
constexpr uint64_t kLongestSleep = 200 * kMillisecond;
constexpr uint64_t kSleepAfterBell = 10 * kMillisecond;
// Nor does a job that fills its disk.
constexpr uint64_t kSleepWhenTight = 25 * kMillisecond;

bool Claim(format::ControlPage& control) {
  auto unclaimed = MonitorState::kUnclaimed;
  return control.state.compare_exchange_strong(unclaimed, MonitorState::kClaimed);
}

// Also takes the place of a monitor that was declined, or has fallen silent. Of several that try at
// once, only the first finds the heartbeat old.
bool TakeOver(format::ControlPage& control) {
  MonitorState state = control.state.load();
  const uint64_t now = MonotonicNow();
  const bool silent = control.heartbeat.exchange(now) + format::kMonitorSilence < now;
  if (state == MonitorState::kClaimed) return silent;
  return control.state.compare_exchange_strong(state, MonitorState::kClaimed);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Monitor>> Monitor::Start(const std::filesystem::path& folder,
                                                        bool claim) {
  const format::FileHeader header = OwnHeader(format::Writer::kMonitor);
  const Spool spool(folder, header, claim);
  const std::filesystem::path& run = spool.folder();
  format::FileName name;
  format::AppendPlace(name, header);
  name << format::kControlSuffix;
  const auto failure = [&](int error) {
    return absl::UnavailableError(
        fmt::format("cannot write in {}: {}", run.string(), std::strerror(error)));
  };
  const File file(run / name.view(), O_RDWR | O_CREAT | O_NOFOLLOW);
  if (!file.ok()) return failure(errno);
  fcntl(file.fd(), F_OFD_SETLK, &format::kPresence);
  format::ControlPage* control = MapControlPage(file);
  if (control == nullptr) return failure(errno);
  if (claim && !TakeOver(*control)) return absl::AlreadyExistsError("the run has a monitor");
  control->monitor.store(getpid());
  control->heartbeat.store(MonotonicNow());
  std::unique_ptr<Monitor> monitor(new Monitor(spool, header, control));
  if (monitor->writer_.ok()) return monitor;
  control->state.store(MonitorState::kDeclined);
  return failure(errno);
}

Monitor::Monitor(Spool spool, const format::FileHeader& header, format::ControlPage* control)
    : spool_(std::move(spool)),
      run_(spool_.folder()),
      header_(header),
      control_(control),
      writer_(run_, header, &control->size) {
  format::FileName place;
  format::AppendPlace(place, header);
  prefix_ = place.view();
}

// A later run of the same name moves this one's files aside, and our own with them.
void Monitor::FollowRun() {
  if (moved_ || spool_.exists()) return;
  format::FileName name;
  format::AppendTraceName(name, header_);
  const auto holds = [&](const format::LongPath& folder) {
    return access((std::filesystem::path(folder.view()) / name.view()).c_str(), F_OK) == 0;
  };
  format::LongPath folder;
  moved_ = !holds(folder << run_.native()) && format::FindMovedRun<SystemCalls>(folder, holds);
  if (moved_) run_ = folder.view();
}

void Monitor::FindNewProcesses() {
  FollowRun();
  const uint64_t cpu_before = CpuTime();
  search_owed_ = false;
  std::set<std::string> before = std::exchange(known_files_, {});  // Folding removes files.
  ForEachEntry(run_, [&](const std::filesystem::path& path) {
    std::string name = path.filename();
    if (!name.starts_with(prefix_) || !name.ends_with(format::kTraceSuffix) ||
        known_files_.insert(before.extract(name)).inserted)
      return;
    const auto header = ReadHeader(path);
    if (absl::IsUnavailable(header.status())) return;  // Its writer rings when it is ready.
    known_files_.insert(std::move(name));
    if (!header.ok() || header->writer != format::Writer::kProcess) return;
    const auto pid = static_cast<pid_t>(header->pid);
    // What ended before this monitor began is not its to report, and its pid may be in use again.
    if (header->start_time + kLongestInterval < header_.start_time && IsRunning(*header) != true)
      return;
    processes_.try_emplace(pid, pid, header->start_time);
    shm_.Follow(pid);
    looks_.Follow(*header);
    stalls_.Follow(pid, header->start_time + kSecond < header_.start_time);
    if (!std::exchange(surroundings_written_, true)) WriteSurroundings(pid, writer_);
  });
  next_search_ = MonotonicNow() + (CpuTime() - cpu_before) * kRestPerSearch;
}

void Monitor::NoticeEndings() {
  std::erase_if(processes_, [&](const auto& entry) {
    const auto ended = entry.second.Ending();
    if (ended) looks_.Forget(entry.first);
    if (ended) writer_.Write(MonotonicNow(), *ended);
    return ended.has_value();
  });
}

void Monitor::NoteEnded(pid_t pid, int wait_status) {
  processes_.erase(pid);
  looks_.Forget(pid);
  writer_.Write(MonotonicNow(), format::Ended{0, static_cast<uint64_t>(pid), 1,
                                              static_cast<uint64_t>(wait_status)});
}

void Monitor::Serve(uint32_t request) {
  using format::SnapshotRequest;
  const auto pid = static_cast<pid_t>(request & SnapshotRequest::kPid);
  if ((request & SnapshotRequest::kTraceback) != 0) return stalls_.ReadTraceback(pid);
  WatchedProcess& process = processes_.try_emplace(pid, pid, MonotonicNow()).first->second;
  if ((request & SnapshotRequest::kDiskFull) != 0) {
    for (const auto& [each, watched] : processes_) MeasureWrittenFiles(each, writer_);
    return;
  }
  process.Sample(writer_, true);
  shm_.ListIfFull(shm_.Follow(pid));
  cards_.Sample(true);
}

void Monitor::ServeRequests() {
  for (std::atomic<uint32_t>& request : control_->requests) {
    uint32_t waiting = request.load();
    if (waiting == 0) continue;
    Serve(waiting);
    writer_.Flush();
    Spool::Hurry();
    request.compare_exchange_strong(waiting, 0);
    syscall(SYS_futex, &request, FUTEX_WAKE, INT32_MAX);
  }
}

void Monitor::Sample() {
  const uint64_t cpu_before = CpuTime();
  for (auto& [pid, process] : processes_) {
    process.Sample(writer_, false);
    shm_.Follow(pid);
  }
  shm_.Sample();
  cards_.Sample(false);
  std::map<pid_t, size_t> children;
  for (const auto& [pid, process] : processes_) ++children[process.parent()];
  for (const auto& [pid, process] : processes_) ShowGauges(pid, process, children[pid]);
  host_.NoteSampled();
  const uint64_t now = MonotonicNow();
  const uint64_t by_age =
      std::clamp((now - header_.start_time) / kIntervalsPerRun, kFirstInterval, kLongestInterval);
  next_sample_ = now + std::max(by_age, (CpuTime() - cpu_before) * kRestPerSample);
}

void Monitor::ShowGauges(pid_t pid, const WatchedProcess& process, size_t children) {
  const format::Sample& sample = process.last_sample();
  looks_.Observe(pid, {sample.anonymous + sample.shared + sample.swapped, cards_.UsedBy(pid),
                       process.last_fd_count(), sample.threads, children});
}

// What a process has gained since the last sample may be why it deserves the look that it asks for.
void Monitor::StepLooks() {
  for (const pid_t pid : looks_.Asking()) {
    if (!processes_.contains(pid)) FindNewProcesses();
    const auto process = processes_.find(pid);
    if (process == processes_.end()) continue;
    stalls_.ReadLastException(pid);
    process->second.Sample(writer_, false);
    ShowGauges(pid, process->second, std::ranges::count_if(processes_, [&](const auto& other) {
                 return other.second.parent() == pid;
               }));
  }
  looks_.Step(host_.room());
}

void Monitor::Step() {
  const uint32_t bell = control_->doorbell.load();
  const bool rang = std::exchange(rung_, bell) != bell;
  search_owed_ |= rang;
  control_->heartbeat.store(MonotonicNow());
  Claim(*control_);  // Again, if the page was truncated.
  ServeRequests();
  spool_.Step();
  if (search_owed_ && MonotonicNow() >= next_search_) FindNewProcesses();
  NoticeEndings();
  // A call that waits for room has its fd and no record of it yet, which would pass for untraced.
  if (budget_.JobWaits()) next_sample_ = std::max(next_sample_, MonotonicNow() + kFirstInterval);
  if (MonotonicNow() >= next_sample_ && !processes_.empty()) Sample();
  host_.Step();
  StepLooks();
  stalls_.Step();
  writer_.Flush();
  FollowRun();
  budget_.Step(processes_.size());
  const uint64_t until_sample = next_sample_ - std::min(next_sample_, MonotonicNow());
  const uint64_t sleep =
      rang || search_owed_ || processes_.empty()
          ? kSleepAfterBell
          : std::min(until_sample, budget_.Tight() ? kSleepWhenTight : kLongestSleep);
  const timespec timeout = {.tv_nsec = static_cast<long>(sleep)};
  syscall(SYS_futex, &control_->doorbell, FUTEX_WAIT, bell, &timeout);
}

bool Monitor::Busy() {
  NoticeEndings();
  if (processes_.empty()) FindNewProcesses();
  NoticeEndings();
  return !processes_.empty();
}

bool Monitor::Finish(bool left) {
  budget_.Stop();
  looks_.Stop();
  stalls_.Finish();
  if (!left) {
    // A process creates its file and then looks at the claim, so one of us sees the other.
    control_->state.store(MonitorState::kUnclaimed);
    if (Busy() && Claim(*control_)) return false;
    shm_.Sample();
    host_.Finish();
    if (processes_.empty()) shm_.ListAllAtEnd();
  }
  cards_.Finish();
  writer_.Write(MonotonicNow(), format::MonitorEnd{processes_.size()});
  writer_.Flush();
  spool_.Finish(*control_);
  return true;
}

void Monitor::Discard() {
  control_->state.store(MonitorState::kUnclaimed);
  format::FileName name;
  format::AppendTraceName(name, header_);
  std::error_code error;
  std::filesystem::remove(run_ / name.view(), error);
  FindNewProcesses();
  if (known_files_.empty())
    std::filesystem::remove(run_ / (prefix_ + std::string(format::kControlSuffix)), error);
  spool_.Finish(*control_);
}

}  // namespace gputrace
