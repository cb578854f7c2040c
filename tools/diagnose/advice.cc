#include "tools/diagnose/advice.h"

#include "absl/strings/ascii.h"
#include "spdlog/fmt/fmt.h"
#include "tools/ledger/live_holdings.h"

namespace gputrace {
namespace {

// CUDA has read its variables by the time of the first context.
Time FirstContextOf(const Process& process) {
  Time first = INT64_MAX;
  const Account* contexts = FindAccount(process, resources::kContext);
  if (contexts == nullptr) return first;
  for (const Tally& tally : contexts->tallies) first = std::min(first, tally.since);
  return first;
}

std::string SetTooLate(std::string_view setting, std::string_view reader) {
  return fmt::format(
      "The program sets {} only after {} has started, which is too late: set it before that.",
      setting, reader);
}

}  // namespace

std::string VariableAtStart(const Process& process, const std::string& name) {
  const auto found = process.environment.find(name);
  return found != process.environment.end() ? found->second : "";
}

VariableState VariableAt(const Process& process, const std::string& name, Time time) {
  VariableState state = {VariableAtStart(process, name)};
  const auto changes = process.changed_variables.find(name);
  if (changes == process.changed_variables.end()) return state;
  for (const VariableChange& change : changes->second) {
    if (change.time <= time && change.value != state.value) state = {change.value, change.time};
  }
  return state;
}

bool HasFewArenas(const Process& process) {
  const std::string arenas = VariableAtStart(process, "MALLOC_ARENA_MAX");
  return arenas == "1" || arenas == "2";
}

std::string AdviseLaunchBlocking(const Process& process, Time time) {
  const std::string name = "CUDA_LAUNCH_BLOCKING";
  if (VariableAt(process, name, std::min(time, FirstContextOf(process))).value == "1")
    return "Launches were blocking, so this line launched the bad kernel: check its inputs.";
  return "Kernels run behind the program, so an earlier line launched the bad one. " +
         (VariableAt(process, name, time).value == "1"
              ? SetTooLate("CUDA_LAUNCH_BLOCKING=1", "CUDA")
              : "Rerun with CUDA_LAUNCH_BLOCKING=1 to find it.");
}

std::string AdviseLazyLoading(const Process& process, Time time) {
  const Time read = std::min(time, FirstContextOf(process));
  return VariableAt(process, "CUDA_MODULE_LOADING", read).value == "LAZY"
             ? "Look at `nvidia-smi`."
             : "Look at `nvidia-smi`. Lazy loading (CUDA_MODULE_LOADING=LAZY) makes a context "
               "smaller.";
}

std::string AdviseCudnnLog(const Process& process, Time time) {
  const std::string level = VariableAt(process, "CUDNN_LOGLEVEL_DBG", time).value;
  return level == "2" || level == "3"
             ? "Read cuDNN's log for its own reason. It goes where CUDNN_LOGDEST_DBG says."
             : "Rerun with CUDNN_LOGLEVEL_DBG=2 and CUDNN_LOGDEST_DBG=stderr for cuDNN's own "
               "reason.";
}

std::string AdviseXlaPool(const Process& process, Time time, Time first_allocation) {
  const VariableState state = VariableAt(process, "XLA_PYTHON_CLIENT_PREALLOCATE", time);
  if (state.value != "false" && state.value != "False" && state.value != "0")
    return "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, or a lower XLA_PYTHON_CLIENT_MEM_FRACTION.";
  return state.SeenBy(first_allocation) ? "Its pool grew on demand, and never shrinks: keep fewer "
                                          "arrays alive at once, or set "
                                          "a lower XLA_PYTHON_CLIENT_MEM_FRACTION."
                                        : SetTooLate("XLA_PYTHON_CLIENT_PREALLOCATE=false", "XLA");
}

std::string AdviseNcclLog(const Process& process, Time time, Time first_init,
                          std::string_view sought) {
  const auto warns = [&](Time at) {
    const std::string level = absl::AsciiStrToUpper(VariableAt(process, "NCCL_DEBUG", at).value);
    return level == "WARN" || level == "INFO" || level == "TRACE";
  };
  if (warns(std::min(time, first_init)))
    return fmt::format("Look for \"NCCL WARN\" in the job's log, for {}.", sought);
  return warns(time) ? SetTooLate("NCCL_DEBUG", "NCCL")
                     : fmt::format("Rerun with NCCL_DEBUG=WARN for {}.", sought);
}

}  // namespace gputrace
