#include "interpose/facts/process.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "interpose/facts/disks.h"
#include "interpose/facts/limits.h"
#include "interpose/facts/refusals.h"
#include "interpose/loader/modules.h"
#include "interpose/run/environment.h"
#include "interpose/run/monitor_link.h"
#include "interpose/stack/capture.h"
#include "interpose/stack/libraries.h"
#include "interpose/stack/python_frames.h"
#include "interpose/system/clock.h"
#include "trace_format/advised.h"
#include "trace_format/secrets/command.h"
#include "trace_format/settings.h"

namespace gputrace::interpose {
namespace {

constexpr std::string_view kTerminator("\0", 1);
constexpr uint64_t kTooBriefToLeak = 100 * kMillisecond;

constexpr auto kRecordedVariables = std::to_array<std::string_view>({
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PMIX_NAMESPACE",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_RESTART_COUNT",
    "SLURM_PTY_PORT",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_PROCID",
    "SLURM_NTASKS",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "CUDA_VISIBLE_DEVICES",
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
    "GPUTRACE_MONITOR",
});

// Kept for forked children, since programs overwrite their arguments.
constinit format::Text<8192> arguments;
constinit format::Text<8192> variables;
uint64_t program_start;
uint64_t image_start;
std::atomic<uint32_t> torn_down_generation;
std::atomic<uint32_t> looked_at_generation;

// The job may never touch the path, so this follows no last link and mounts nothing there.
bool Exists(const char* path) {
  struct stat status = {};
  return Sys(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0;
}

bool NamesFile(std::string_view word) {
  // Each may be a round trip to a file server.
  constexpr int kMostLookUps = 64;
  static constinit int look_ups = 0;
  static constinit format::Text<1024> path;
  path.Clear() << word;
  return !path.overflowed() && ++look_ups <= kMostLookUps && Exists(path.c_str());
}

// Not from the initial stack: asked to run a program, older loaders overwrite part of its argv.
void DescribeCommand() {
  static std::array<char, 8192> buffer;
  arguments.Clear();
  variables.Clear();
  format::secrets::CommandMask(arguments, NamesFile)
      .AppendWords(File("/proc/self/cmdline", O_RDONLY).Read(buffer));
  const auto describe = [](std::string_view name) {
    if (Setting(name).empty()) return;
    format::secrets::CommandMask(variables, NamesFile).AppendVariable(name, Setting(name));
  };
  std::ranges::for_each(format::kAdvisedVariables, describe);
  std::ranges::for_each(kRecordedVariables, describe);
  // So that the report can tell of a mistyped name. The value could be anything, and is left out.
  for (char** entry = Environment(); *entry != nullptr; ++entry) {
    const std::string_view name(*entry,
                                std::min(std::string_view(*entry).find('='), strlen(*entry)));
    if (format::IsUnknownSetting(name)) variables << name << "=set" << kTerminator;
  }
}

// The wall time before which none of this process's code was loaded, or 0. A forked process has the
// code of the one that last called exec.
uint64_t ProgramStart(std::span<char> buffer) {
  constexpr uint64_t kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  constexpr uint64_t kTick = kSecond / 100;      // USER_HZ
  // Counted from the parent's pid, the first number after the name.
  constexpr int kFlagsField = 5;
  constexpr int kStartField = 18;
  for (uint64_t pid = Sys(SYS_getpid); pid != 0;) {
    format::Text<32> path;
    path << "/proc/" << pid << "/stat";
    const std::string_view fields =
        format::secrets::AfterLast(File(path.c_str(), O_RDONLY).Read(buffer), ')');
    if (fields.empty()) break;
    pid = NumberIn(fields);
    if ((NumberIn(fields, kFlagsField) & kForkedWithoutExec) != 0) continue;
    timespec up = {};
    Sys(SYS_clock_gettime, CLOCK_BOOTTIME, &up);
    return WallTime() - (up.tv_sec * kSecond + up.tv_nsec) +
           (NumberIn(fields, kStartField) + 1) * kTick;
  }
  return 0;
}

format::Exec ExecOf(Recording& recording, std::string_view program, format::Exec record) {
  record.masked = 1;
  record.path = {program};
  if (format::secrets::EndOfProgram(program) == program.size() || Exists(program.data()))
    return record;
  Path& masked = recording.scratch().path.Clear();
  format::secrets::AppendProgram(masked, program);
  record.path = {masked.view()};
  return record;
}

rlimit Limit(int resource) {
  rlimit limit = {};
  Sys(SYS_getrlimit, resource, &limit);
  const auto finite = [](rlim_t value) { return value == RLIM_INFINITY ? 0 : value; };
  return {finite(limit.rlim_cur), finite(limit.rlim_max)};
}

// The kernel has not checked the pointer yet.
std::string_view TextAt(const char* text) {
  return Readable(reinterpret_cast<uintptr_t>(text)) ? text : std::string_view();
}

// What was loaded since the last stack would otherwise never be listed.
void RecordLastLibraries(Recording& recording) {
  ScanModules();
  RecordNewLibraries(recording);
}

}  // namespace

void RecordProcess(Recording& recording, bool forked) {
  image_start = Now();
  if (!forked) DescribeCommand();
  if (!forked) RememberMappingLimit();
  Scratch& scratch = recording.scratch();
  if (!forked && attachable) program_start = ProgramStart(scratch.bytes);
  AppendLinkTarget(scratch.path.Clear(), "/proc/self/exe");
  AppendWorkingDirectory(scratch.other_path.Clear());
  recording.Write(format::Process{scratch.path.view(), scratch.other_path.view(), arguments.view(),
                                  variables.view(), 1, program_start});
  RecordLimits(recording);
}

void RecordLimits(Recording& recording) {
  const rlimit fds = Limit(RLIMIT_NOFILE);
  const rlimit space = Limit(RLIMIT_AS);
  recording.Write(WithKernelLimits(
      {fds.rlim_cur, fds.rlim_max, space.rlim_cur, space.rlim_max, Limit(RLIMIT_DATA).rlim_cur}));
}

void RecordSpawn(Call& call, long result, int error, const char* program) {
  Recording recording;
  if (!recording) return;
  if (result < 0) {
    if (IsExhaustion(error) || error == EAGAIN)
      RecordExhaustion(recording, call, {.error = static_cast<uint64_t>(error)});
    return;
  }
  const auto pid = static_cast<uint64_t>(result);
  recording.Write(format::Spawn{recording.Id(call), StackOf(recording), pid});
  if (program != nullptr) recording.Write(ExecOf(recording, program, {.pid = pid}));
}

void RecordExec(Call& call, const char* program, int error) {
  if (Recording recording(Recording::kAlsoRecord); recording) {
    const uint64_t pid = recording.in_vfork_child() ? Sys(SYS_getpid) : 0;
    if (pid == 0) RecordLastLibraries(recording);
    recording.Write(
        ExecOf(recording, TextAt(program),
               {.call = recording.Id(call), .pid = pid, .error = static_cast<uint64_t>(error)}));
  }
  if (LogUse use; error == 0 && CurrentRole() == Role::kTraced && use.Begin()) Lane::SealIdle();
}

void RecordExit(Call& call, int status) {
  static constinit Call stdio("fprintf");
  if (status != 0 && errno == ENOSPC) RecordDiskIfFull(stdio, 0);
  if (Recording recording; recording) {
    RecordLastLibraries(recording);
    recording.Write(format::Exit{recording.Id(call), static_cast<uint64_t>(status & 0xff)});
  }
  LogUse use;
  if (CurrentRole() != Role::kTraced || !use.Begin()) return;
  Lane::SealIdle();
  RingMonitor();
}

void RecordChildEnd(Call& call, long pid, int status) {
  if (pid <= 0 || (!WIFEXITED(status) && !WIFSIGNALED(status))) return;
  if (Recording recording; recording) {
    recording.Write(format::Ended{recording.Id(call), static_cast<uint64_t>(pid), 1,
                                  static_cast<uint64_t>(status)});
  }
}

[[gnu::hot]] bool NoticeTeardown(Recording& recording) {
  if (torn_down_generation.load(std::memory_order_relaxed) == image_generation) return false;
  return PythonFinalizing() &&
         torn_down_generation.exchange(image_generation) != image_generation &&
         recording.Write(format::Teardown{});
}

void AwaitLastLook() {
  using format::LookRequest;
  if (looked_at_generation.exchange(image_generation) == image_generation) return;
  if (const uint64_t now = Now(); WasRefused() || now - image_start > kTooBriefToLeak)
    AwaitLook(LookRequest::kAtExit | (WasRefused() ? LookRequest::kRefused : 0), now);
}

}  // namespace gputrace::interpose
