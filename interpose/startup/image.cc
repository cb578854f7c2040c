// The rules of this library, which runs inside someone else's program:
//
// - The program behaves as it does untraced: results, errno, fd numbers, signals, exit status.
// - It keeps no fd or thread, and never calls malloc, throws or takes the GIL.
// - It touches a mapped file only under a MappedAccess, and maps only through own_mappings.h.
// - It calls no function that is or could be hooked. `Sys` goes straight to the kernel, and
//   own_calls.h lists what it asks for.
// - A hook may run before constructors, after destructors, in a signal handler, on a small stack
//   and in a vfork child. All state is constant-initialised and never destroyed.
// - It needs only glibc 2.17.
#include "interpose/startup/image.h"

#include <sys/mman.h>
#include <sys/utsname.h>

#include <cstdlib>

#include "interpose/facts/baseline.h"
#include "interpose/facts/fds.h"
#include "interpose/facts/process.h"
#include "interpose/loader/link_maps.h"
#include "interpose/loader/modules.h"
#include "interpose/loader/strings.h"
#include "interpose/loader/symbols.h"
#include "interpose/log/recording.h"
#include "interpose/process/forks.h"
#include "interpose/run/environment.h"
#include "interpose/run/monitor_link.h"
#include "interpose/run/run_folder.h"
#include "interpose/run/trouble.h"
#include "interpose/signals/bus_action.h"
#include "interpose/stack/libraries.h"
#include "interpose/startup/arming.h"
#include "interpose/startup/resuming.h"
#include "interpose/system/own_fds.h"
#include "interpose/system/own_mappings.h"
#include "trace_format/control.h"
#include "trace_format/names.h"

// The linker's marks for where this library's zeroed data begins and ends.
extern "C" [[gnu::visibility("hidden")]] const char kOwnZeros[] asm("__bss_start");
extern "C" [[gnu::visibility("hidden")]] const char kOwnEnd[] asm("_end");

namespace gputrace::interpose {
namespace {

std::atomic<uint32_t>* wiped_on_fork;
uint64_t start_time;
uint32_t own_pid;
uint64_t boot;

bool Begin(const format::FileHeader& header, Birth birth) {
  GuardBus();
  const MappedAccess access;
  if (birth == Birth::kForked) FollowRun();
  long result = birth == Birth::kForked ? 0 : PrepareRunFolder(header);
  if (result == 0) {
    JoinControl(header);
    result = BeginFile(header, birth);
  }
  if (result != 0) {
    Complain({"not tracing: cannot write a trace in ", LogFolder()}, static_cast<int>(-result));
  }
  return result == 0;
}

// From here on a fork can be told.
void OwnImage() {
  own_pid = Sys(SYS_getpid);
  wiped_on_fork->store(1);
}

// The library's tables are large and mostly untouched, and huge pages would make them resident.
void KeepTablesSparse() {
  const uintptr_t start = WholePages(reinterpret_cast<uintptr_t>(kOwnZeros));
  Sys(SYS_madvise, start, reinterpret_cast<uintptr_t>(kOwnEnd) - start, MADV_NOHUGEPAGE);
}

bool StartFirst() {
  FindFastStrings();
  if (FindInExecutable(format::kUntracedSymbol) != nullptr) return false;
  const long page = MapOwnMemory(PageSize());
  if (page < 0) return false;
  Sys(SYS_madvise, page, PageSize(), MADV_WIPEONFORK);  // Before Linux 4.14, BeforeFork must do.
  wiped_on_fork = reinterpret_cast<std::atomic<uint32_t>*>(page);
  KeepTablesSparse();
  UseFastClock(FindAnywhere(kVdsoClockName));
  RememberStderr();
  std::array<char, 64> buffer = {};
  const std::string_view id = File(format::kBootIdPath, O_RDONLY).Read(buffer);
  boot = format::Checksum(id.data(), id.size());
  OwnImage();
  return StartDormant() || Begin(DescribeImage(), Birth::kFirst);
}

bool StartForked() {
  traced_flag.store(&kNotTraced);
  format::FileHeader header = DescribeImage();
  header.fork_pid = own_pid;
  header.fork_start_time = start_time;
  header.fork_number = thread_state.fork_number;
  Lane::AbandonLog(thread_state.tid);
  ResetModulesAfterFork();
  ResetOwnFdsAfterFork();
  ResetResumingAfterFork();
  SetFutureLocked(false);
  thread_state = {.sharing = thread_state.sharing,
                  .vfork_depth = thread_state.vfork_depth,
                  .vfork_returns = thread_state.vfork_returns,
                  .forwarding = thread_state.forwarding,
                  .log_uses = thread_state.log_uses};
  OwnImage();
  if (!attachable) return Begin(header, Birth::kForked);
  if (ResumeAfterFork() && !Begin(header, Birth::kForked)) FallAsleep();
  return true;
}

void RecordReturnFromMain(int status, void* /*unused*/) {
  static constinit Call call("exit");
  RecordExit(call, status);
}

// What may call into libc waits for this. Hooks can have run before it, and work without it.
[[gnu::constructor]] void Construct() {
  const ErrnoKept errno_kept;
  const bool traced = CurrentRole() == Role::kTraced;
  if (!attachable && wiped_on_fork != nullptr) PublishEnvironment(traced);
  if (!attachable && !traced) return;
  on_exit(RecordReturnFromMain, nullptr);
  // A fork may be waiting for this load to end, and holding the lock of the handlers.
  if (LoadedLate()) return;
  if (attachable) PublishPreload();
  InstallForkHandlers();
}

}  // namespace

format::FileHeader DescribeImage() {
  format::FileHeader header = {.boot = boot};
  struct stat pid_namespace = {};
  Sys(SYS_newfstatat, AT_FDCWD, format::kPidNamespacePath, &pid_namespace, 0);
  header.pid_namespace = pid_namespace.st_ino;
  header.pid = Sys(SYS_getpid);
  header.parent_pid = Sys(SYS_getppid);
  header.start_time = Now();
  header.wall_time = WallTime();
  utsname system = {};
  Sys(SYS_uname, &system);
  memcpy(header.host.data(), system.nodename, strlen(system.nodename));
  return header;
}

long BeginFile(const format::FileHeader& header, Birth birth) {
  start_time = header.start_time;
  ++image_generation;
  last_call_id.store(0);
  // Threads remember the stacks that started them, whose ids must not come to mean others.
  const bool mid_life = birth == Birth::kMidLife || birth == Birth::kResumed;
  if (!mid_life) last_stack_id.store(0);
  long result = Lane::OpenLog(LogFolder(), header);
  if (result == -ENOENT && ReplaceLostSpool()) result = Lane::OpenLog(LogFolder(), header);
  if (result != 0) return result;
  const bool forked = birth == Birth::kForked;
  const bool own_fds = birth == Birth::kFollowed || mid_life;
  if (!own_fds) MarkTraced();
  if (Recording recording; recording) {
    if (attachable || HasResumed()) RecordAttach(recording);
    RecordProcess(recording, forked);
    RecordLibraries(recording, forked);
    if (mid_life) {
      // An earlier attach may have listed them, in its own file.
      for (const Module& module : KnownModules()) ModuleId(recording, module);
      RecordMappingsBeforeAttach(recording);
    }
    own_fds ? RecordFdsFromOutside(recording) : RecordInheritedFds(recording, forked);
    if (attachable || mid_life) {
      RingMonitor();
    } else if (const auto absence = EnsureMonitor()) {
      recording.Write(format::NoMonitor{*absence});
    }
    if (HasPython()) LetMonitorRead();
  }
  return 0;
}

void MarkTraced() { traced_flag.store(wiped_on_fork, std::memory_order_release); }

Role FindRole() {
  ImageStage from = image_stage.load();
  if (from == ImageStage::kOff || from == ImageStage::kStarting ||
      thread_state.child_is_sandboxed) {
    return Role::kUntraced;
  }
  const auto own_role = [] { return attachable ? FindAttachedRole() : Role::kTraced; };
  if (from == ImageStage::kStarted && wiped_on_fork->load() != 0) {
    if (Sys(SYS_getpid) == own_pid) return own_role();
    // A fork handler or a signal handler can vfork while a fork is under way.
    if (thread_state.fork_number == 0 || thread_state.vfork_depth != 0) {
      return !attachable || Armed() ? Role::kVforkChild : Role::kUntraced;
    }
  }
  // There is one thread here: creating a second one is itself a hook.
  const ErrnoKept errno_kept;
  const SignalsBlocked blocked;
  if (!image_stage.compare_exchange_strong(from, ImageStage::kStarting)) return CurrentRole();
  if (from == ImageStage::kStarted && Sys(SYS_getpid) == own_pid && wiped_on_fork->load() != 0) {
    image_stage.store(ImageStage::kStarted);  // A signal handler got here first.
    return own_role();
  }
  const bool started = from == ImageStage::kCold ? StartFirst() : StartForked();
  if (!started) StopGuardingBus();
  image_stage.store(started ? ImageStage::kStarted : ImageStage::kOff);
  return started ? own_role() : Role::kUntraced;
}

}  // namespace gputrace::interpose
