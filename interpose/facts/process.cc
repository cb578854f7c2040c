#include "interpose/facts/process.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "interpose/facts/libraries.h"
#include "interpose/facts/limits.h"
#include "interpose/facts/refusals.h"
#include "interpose/loader/modules.h"
#include "interpose/process/environment.h"
#include "interpose/process/monitor_link.h"
#include "interpose/process/secrets.h"
#include "trace_format/settings.h"

namespace gputrace::interpose {
namespace {

constexpr std::string_view kTerminator("\0", 1);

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
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "OMP_NUM_THREADS",
    "MALLOC_ARENA_MAX",
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
    "GPUTRACE_MONITOR",
});

// Kept for forked children, since programs overwrite their arguments.
constinit CommandText arguments;
constinit CommandText variables;
std::atomic<uint32_t> torn_down_generation;

// Not from the initial stack: asked to run a program, older loaders overwrite part of its argv.
void DescribeCommand() {
  static std::array<char, 8192> buffer;
  arguments.Clear();
  variables.Clear();
  SecretMask mask;
  std::string_view rest = File("/proc/self/cmdline", O_RDONLY).Read(buffer);
  while (!rest.empty()) {
    const size_t size = strnlen(rest.data(), rest.size());
    mask.Append(arguments, {rest.data(), size});
    arguments << kTerminator;
    rest.remove_prefix(std::min(size + 1, rest.size()));
  }
  for (const std::string_view name : kRecordedVariables) {
    if (Setting(name).empty()) continue;
    SecretMask().Append(variables << name << "=", Setting(name));
    variables << kTerminator;
  }
  // So that the report can tell of a mistyped name. The value could be anything, and is left out.
  for (char** entry = Environment(); *entry != nullptr; ++entry) {
    const std::string_view name(*entry, strcspn(*entry, "="));
    if (format::IsUnknownSetting(name)) variables << name << "=set" << kTerminator;
  }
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
  if (!forked) DescribeCommand();
  if (!forked) RememberMappingLimit();
  Scratch& scratch = recording.scratch();
  AppendLinkTarget(scratch.path.Clear(), "/proc/self/exe");
  AppendWorkingDirectory(scratch.other_path.Clear());
  recording.Write(format::Process{scratch.path.view(), scratch.other_path.view(), arguments.view(),
                                  variables.view()});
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
  recording.Write(format::Spawn{recording.Id(call), recording.Stack(), pid});
  if (program != nullptr) recording.Write(format::Exec{.pid = pid, .path = {program}});
}

void RecordExec(Call& call, const char* program, int error) {
  if (Recording recording(Recording::kAlsoRecord); recording) {
    const uint64_t pid = recording.in_vfork_child() ? Sys(SYS_getpid) : 0;
    if (pid == 0) RecordLastLibraries(recording);
    recording.Write(
        format::Exec{recording.Id(call), pid, {TextAt(program)}, static_cast<uint64_t>(error)});
  }
  if (LogUse use; error == 0 && CurrentRole() == Role::kTraced && use.Begin()) Lane::SealIdle();
}

void RecordExit(Call& call, int status) {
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

void NoticeTeardown(Recording& recording) {
  if (torn_down_generation.load(std::memory_order_relaxed) == image_generation) return;
  if (PythonFinalizing() && torn_down_generation.exchange(image_generation) != image_generation) {
    recording.Write(format::Teardown{});
  }
}

}  // namespace gputrace::interpose
