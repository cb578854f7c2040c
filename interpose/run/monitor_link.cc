#include "interpose/run/monitor_link.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interpose/arch/trampolines.h"
#include "interpose/loader/link_maps.h"
#include "interpose/loader/symbols.h"
#include "interpose/run/environment.h"
#include "interpose/run/run_folder.h"
#include "interpose/run/trouble.h"
#include "interpose/signals/mapped_access.h"
#include "interpose/state/attach.h"
#include "interpose/system/own_mappings.h"
#include "interpose/system/storage.h"
#include "trace_format/control.h"
#include "trace_format/names.h"

namespace gputrace::interpose {
namespace {

using format::Absence;
using format::MonitorState;

constexpr uint64_t kSnapshotWait = 500 * kMillisecond;

format::ControlPage* control;
constinit format::FileName place;
constinit Path control_path;
constinit Path path;
std::atomic<bool> has_own_ptracer;

struct Launch {
  std::array<const char*, 4> arguments;
  std::array<const char*, 2048> environment;
  long result;
  long monitor;
  std::array<char, 4096> outer_stack;
  std::array<char, 4096> inner_stack;
};
Launch launch;

// Leaves the command's path in `path`.
bool FindCommand() {
  for (const bool follow_link : {false, true}) {
    for (const std::string_view relative : {GPUTRACE_BIN_FROM_LIB "/gputrace", "gputrace"}) {
      path.Clear();
      if (follow_link) {
        AppendFdTarget(path, static_cast<int>(File(OwnLoadedName(), O_PATH).fd()));
      } else {
        AppendAbsolute(path, AT_FDCWD, OwnLoadedName());
      }
      path.Cut(FolderOf(path.view()).size());
      path << relative;
      struct stat found = {};
      Sys(SYS_newfstatat, AT_FDCWD, path.c_str(), &found, 0);
      if (S_ISREG(found.st_mode)) return true;
    }
  }
  return false;
}

void BecomeMonitor(void* /*unused*/) {
  Sys(SYS_setsid);
  Sys(SYS_close_range, 0, ~0U, 0);  // On old kernels the monitor closes them itself.
  launch.result = Sys(SYS_execve, path.c_str(), launch.arguments.data(), launch.environment.data());
}

void Detach(void* /*unused*/) {
  launch.monitor = gputrace_clone(CLONE_VM | CLONE_VFORK | CLONE_UNTRACED | SIGCHLD,
                                  launch.inner_stack.end(), BecomeMonitor, nullptr);
  if (launch.monitor < 0) launch.result = launch.monitor;
}

// The process in between ends with no signal and is reaped here, so the program sees no child.
long StartMonitor() {
  launch.arguments = {path.c_str(), "monitor", RunFolder().data(), nullptr};
  launch.environment = {};
  launch.result = 0;
  size_t kept = 0;
  for (char** entry = Environment(); *entry != nullptr; ++entry) {
    const bool needed = !Assigns(*entry, "LD_PRELOAD");
    if (needed && kept + 1 < launch.environment.size()) launch.environment[kept++] = *entry;
  }
  const long child = gputrace_clone(CLONE_VM | CLONE_VFORK | CLONE_UNTRACED,
                                    launch.outer_stack.end(), Detach, nullptr);
  if (child < 0) return child;
  Sys(SYS_wait4, child, nullptr, __WCLONE, nullptr);
  return launch.result;
}

// An orphan goes to one of these, whose wait() would then see the monitor.
bool IsReaper() {
  int subreaper = 0;
  Sys(SYS_prctl, PR_GET_CHILD_SUBREAPER, &subreaper, 0, 0, 0);
  return subreaper != 0 || Sys(SYS_getpid) == 1;
}

bool Monitored() { return control != nullptr && control->state.load() == MonitorState::kClaimed; }

bool MonitorListens() {
  return Monitored() && Now() <= control->heartbeat.load() + format::kMonitorSilence;
}

// With a page already there, in its place.
long MapControl(const File& file) {
  return MapOwnFile(
      {reinterpret_cast<uintptr_t>(control), PageSize(), Backing::kControl, control_path.c_str()},
      file.fd());
}

// Null if no monitor is listening, or every one is taken.
std::atomic<uint32_t>* PostRequest(std::span<std::atomic<uint32_t>> requests, uint32_t value) {
  const MappedAccess access;
  if (!MonitorListens()) return nullptr;
  for (std::atomic<uint32_t>& request : requests) {
    uint32_t free = 0;
    if (request.compare_exchange_strong(free, value)) return &request;
  }
  return nullptr;
}

// Waits for as long as the request is `value`. At the deadline it takes the request back, since
// what the monitor saw later would be of another moment.
void AwaitChange(std::atomic<uint32_t>& request, uint32_t value, uint64_t deadline) {
  for (uint64_t now = Now(); now < deadline; now = Now()) {
    const timespec rest = {static_cast<time_t>((deadline - now) / kSecond),
                           static_cast<long>((deadline - now) % kSecond)};
    const long result = Sys(SYS_futex, &request, FUTEX_WAIT, value, &rest);
    if (result != 0 && result != -EINTR) break;  // EAGAIN once it has changed.
  }
  const MappedAccess access;
  request.compare_exchange_strong(value, 0);
}

bool IsFirst(std::atomic<uint32_t>& done) {
  const MappedAccess access;
  return done.exchange(1) == 0;
}

}  // namespace

void JoinControl(const format::FileHeader& header) {
  format::FileName now;
  format::AppendPlace(now, header);
  // An attached child keeps the page, and so the lease, even in another pid namespace.
  if (now.view() == place.view() || attachable) return;
  if (control != nullptr) UnmapOwn(control, PageSize());
  control = nullptr;
  place = now;
  control_path.Clear() << LogFolder() << "/" << place.view() << format::kControlSuffix;
  const File file(control_path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW);
  struct stat found = {};
  if (!file.ok() || Sys(SYS_fstat, file.fd(), &found) != 0) return;
  if (static_cast<size_t>(found.st_size) < sizeof *control &&
      Resize(control_path.c_str(), sizeof *control) != 0)
    return;
  Sys(SYS_fcntl, file.fd(), F_OFD_SETLK, &format::kPresence);
  const long page = MapControl(file);
  if (page < 0) return;
  if (Populate(reinterpret_cast<char*>(page), PageSize()) == 0) {
    control = reinterpret_cast<format::ControlPage*>(page);
  } else {
    UnmapOwn(reinterpret_cast<void*>(page), PageSize());
  }
}

const std::atomic<uint32_t>* JoinAttach(const format::FileHeader& header) {
  format::AppendPlace(place.Clear(), header);
  control_path.Clear() << RunFolder() << "/" << place.view() << format::kControlSuffix;
  const File file(control_path.c_str(), O_RDWR | O_NOFOLLOW);
  struct stat found = {};
  if (!file.ok() || Sys(SYS_fstat, file.fd(), &found) != 0 ||
      static_cast<size_t>(found.st_size) < sizeof *control) {
    return nullptr;
  }
  const long page = MapControl(file);
  if (page < 0) return nullptr;
  control = reinterpret_cast<format::ControlPage*>(page);
  return &control->lease;
}

bool LeaveControl() {
  return control == nullptr || CoverOwn(reinterpret_cast<uintptr_t>(control), PageSize());
}

bool CanStartMonitor() {
  return !format::MeansOff(Setting(format::kMonitorVariable)) && !IsReaper() && FindCommand();
}

std::optional<Absence> EnsureMonitor() {
  if (control == nullptr) return std::nullopt;
  const MappedAccess access;
  std::atomic_thread_fence(std::memory_order_seq_cst);  // Our file exists before we look.
  auto unclaimed = MonitorState::kUnclaimed;
  if (!control->state.compare_exchange_strong(unclaimed, MonitorState::kClaimed)) {
    RingMonitor();
    return std::nullopt;
  }
  control->monitor.store(0);
  control->heartbeat.store(Now());
  Absence reason = Absence::kFailed;
  if (format::MeansOff(Setting(format::kMonitorVariable))) {
    reason = Absence::kTurnedOff;
  } else if (IsReaper()) {
    reason = Absence::kReaper;
  } else if (!FindCommand()) {
    reason = Absence::kNotFound;
    Complain({"no monitor: the gputrace command is not beside ", OwnLoadedName()});
  } else if (const long result = StartMonitor(); result == 0) {
    control->monitor.store(launch.monitor);
    return std::nullopt;
  } else {
    Complain({"no monitor: cannot start ", path.view()}, static_cast<int>(-result));
  }
  control->state.store(MonitorState::kDeclined);
  return reason;
}

void RingMonitor() {
  const MappedAccess access;
  if (!Monitored()) return;
  control->doorbell.fetch_add(1);
  Sys(SYS_futex, &control->doorbell, FUTEX_WAKE, 1);
}

void AwaitSnapshot(uint32_t flags) {
  if (control == nullptr) return;
  const bool of_thread = (flags & format::SnapshotRequest::kTraceback) != 0;
  const uint32_t value =
      static_cast<uint32_t>(of_thread ? Sys(SYS_gettid) : Sys(SYS_getpid)) | flags;
  std::atomic<uint32_t>* request = PostRequest(control->requests, value);
  if (request == nullptr) return;
  RingMonitor();
  AwaitChange(*request, value, Now() + kSnapshotWait);
}

void AwaitLook(uint32_t flags, uint64_t since) {
  using format::LookRequest;
  if (control == nullptr) return;
  LetMonitorRead();
  const uint32_t value = static_cast<uint32_t>(Sys(SYS_getpid)) | flags;
  std::atomic<uint32_t>* request = PostRequest(control->looks, value);
  if (request == nullptr) return;
  RingMonitor();
  AwaitChange(*request, value, Now() + kSnapshotWait);
  AwaitChange(*request, value | LookRequest::kTaken, since + LookRequest::kLongestWait);
}

void LetMonitorRead() {
  // A library that was injected has not seen what the program did before.
  if (control == nullptr || has_own_ptracer.load() || LoadedLate()) return;
  const MappedAccess access;
  if (const uint32_t monitor = control->monitor.load(); monitor != 0 && MonitorListens())
    Sys(SYS_prctl, PR_SET_PTRACER, monitor, 0, 0, 0);
}

void NoticeOwnPtracer() { has_own_ptracer.store(true); }

void AwaitFirstLookAtCards() {
  if (control != nullptr && IsFirst(control->cards_seen)) AwaitSnapshot();
}

format::ControlPage* Control() { return control; }

bool ClaimWarning() { return control == nullptr || IsFirst(control->warned); }

}  // namespace gputrace::interpose
