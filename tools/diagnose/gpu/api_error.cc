#include <algorithm>
#include <map>

#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/facts.h"

namespace gputrace {
namespace {

// Programs probe with calls that may fail. Such a failure is blamed only if the process then died.
constexpr Time kApiAftermath = 10 * kSecond;

using Status = GpuStatus;
constexpr bool kOfKernel = true;
constexpr const char* kDriver =
    "Install a driver that fits this CUDA version, or a build for an older CUDA.";
constexpr const char* kHardware = "This is the card's fault: have the node taken out of service.";

// The driver and the runtime number these alike.
const Status* CudaStatus(int error) {
  static const std::map<int, Status> kStatuses = {
      {1, {"CUDA_ERROR_INVALID_VALUE"}},
      {2, {"CUDA_ERROR_OUT_OF_MEMORY"}},
      {3,
       {"CUDA_ERROR_NOT_INITIALIZED",
        "CUDA cannot be used in a forked child: use the spawn start method."}},
      {34, {"CUDA_ERROR_STUB_LIBRARY", kDriver}},
      {35, {"cudaErrorInsufficientDriver", kDriver}},
      {46, {"CUDA_ERROR_DEVICE_UNAVAILABLE", "Give each process a card of its own, or use MPS."}},
      {100,
       {"CUDA_ERROR_NO_DEVICE",
        "Check CUDA_VISIBLE_DEVICES, and that the container was given a GPU."}},
      {101,
       {"CUDA_ERROR_INVALID_DEVICE", "Use a device number below the number of visible cards."}},
      {201, {"CUDA_ERROR_INVALID_CONTEXT"}},
      {209, {"CUDA_ERROR_NO_BINARY_FOR_GPU", "Install a build that was compiled for this GPU."}},
      {214, {"CUDA_ERROR_ECC_UNCORRECTABLE", kHardware, true}},
      {220, {"CUDA_ERROR_NVLINK_UNCORRECTABLE", kHardware, true}},
      {400, {"CUDA_ERROR_INVALID_HANDLE"}},
      {700, {"CUDA_ERROR_ILLEGAL_ADDRESS", nullptr, true, kOfKernel}},
      {701, {"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"}},
      {702, {"CUDA_ERROR_LAUNCH_TIMEOUT", nullptr, true, kOfKernel}},
      {710, {"CUDA_ERROR_ASSERT", nullptr, true, kOfKernel}},
      {714, {"CUDA_ERROR_HARDWARE_STACK_ERROR", nullptr, true, kOfKernel}},
      {715, {"CUDA_ERROR_ILLEGAL_INSTRUCTION", nullptr, true, kOfKernel}},
      {716, {"CUDA_ERROR_MISALIGNED_ADDRESS", nullptr, true, kOfKernel}},
      {717, {"CUDA_ERROR_INVALID_ADDRESS_SPACE", nullptr, true, kOfKernel}},
      {718, {"CUDA_ERROR_INVALID_PC", nullptr, true, kOfKernel}},
      {719, {"CUDA_ERROR_LAUNCH_FAILED", nullptr, true, kOfKernel}},
      {801, {"CUDA_ERROR_NOT_SUPPORTED"}},
      {802,
       {"CUDA_ERROR_SYSTEM_NOT_READY", "Have the node's administrator check the fabric manager."}},
      {803, {"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", kDriver}},
      {999, {"CUDA_ERROR_UNKNOWN"}}};
  return kStatuses.contains(error) ? &kStatuses.at(error) : nullptr;
}

// Whose statuses the call returns, and how a report calls that library.
struct Family {
  Resource::Provider provider;
  const Cause& cause;
  const char* name;
};

Family FamilyOf(const Failure& failure) {
  using enum Resource::Provider;
  const Resource::Provider provider = ResourceId(failure.resource)->provider;
  if (provider == kCudnn) return {kCudnn, causes::kCudnnError, "cuDNN"};
  if (provider == kCublas) return {kCublas, causes::kCublasError, "cuBLAS"};
  return {kCuda, causes::kCudaError, "CUDA"};
}

// Creating a handle is often the first use of a card, and says either of these when that is full.
const Status* CublasStatus(int error) {
  static constexpr const char* kNoRoom =
      "cuBLAS needs a working context and some free GPU memory: check the driver, and create the "
      "handle before the card fills up.";
  static const std::map<int, Status> kStatuses = {{1, {"CUBLAS_STATUS_NOT_INITIALIZED", kNoRoom}},
                                                  {3, {"CUBLAS_STATUS_ALLOC_FAILED", kNoRoom}},
                                                  {7, {"CUBLAS_STATUS_INVALID_VALUE"}}};
  return kStatuses.contains(error) ? &kStatuses.at(error) : nullptr;
}

const Status* StatusOf(const Failure& failure) {
  const Resource::Provider provider = FamilyOf(failure).provider;
  if (provider == Resource::Provider::kCublas) return CublasStatus(failure.error);
  return provider == Resource::Provider::kCuda ? CudaStatus(failure.error) : nullptr;
}

bool Mattered(const Blame& blame, const Failure& failure) {
  const Status* status = StatusOf(failure);
  if (status != nullptr && status->fatal) return true;
  const Process& process = blame.process(failure.process);
  return !failure.recovered && !failure.call_worked_later && process.ending.failed() &&
         !blame.WasStopped(failure.process) && !blame.WentOn(failure) &&
         process.work_end() < failure.last_time + kApiAftermath;
}

Finding JudgeApiError(const Blame& blame, const Failure& failure) {
  Finding finding = BeginGpuFinding(blame, failure, FamilyOf(failure).cause);
  // Nearly every job asks whether there is a GPU, and one that finds none can fail for any reason.
  finding.severity = failure.call == "cuInit" ? Severity::kNote : Severity::kError;
  finding.facts.Set(ApiError{StatusOf(failure)});
  finding.identity = {.cause = finding.cause, .number = static_cast<uint64_t>(failure.error)};
  blame.Involve(finding, failure.process);
  return finding;
}

}  // namespace

Finding BeginGpuFinding(const Blame& blame, const Failure& failure, const Cause& cause) {
  Finding finding = blame.Begin(cause, failure);
  FailedCall& failed = *finding.failure;
  const Status* status = StatusOf(failure);
  const Family family = FamilyOf(failure);
  failed.status.of = family.provider;
  failed.error =
      status != nullptr ? status->name : fmt::format("{} status {}", family.name, failure.error);
  // That a job ended well says no more of a card than that it went on.
  if (failed.sequel == Sequel::kEndedWell) failed.sequel = Sequel::kWentOn;
  // The program made the runtime's call, and the driver's beneath it is a detail.
  if (!failed.name.empty()) std::swap(failed.call, failed.name);
  return finding;
}

// After its first fatal error a process's calls all fail, so each has one finding at most.
std::vector<Finding> DiagnoseApiErrors(const Blame& blame) {
  std::map<ProcessId, const Failure*> firsts;
  const auto rank = [](const Failure& failure) {
    const Status* status = StatusOf(failure);
    return std::tuple(status == nullptr || !status->fatal, failure.call == "cuInit", failure.time);
  };
  for (const Failure& failure : blame.ledger().failures) {
    if (failure.shortage != Shortage::kApi || !Mattered(blame, failure)) continue;
    const Failure*& first = firsts[failure.process];
    if (first == nullptr || rank(failure) < rank(*first)) first = &failure;
  }
  std::vector<Finding> findings = DiagnoseHandleMisuse(blame);
  for (const auto& [process, failure] : firsts) {
    // A library that notices a misuse fails the call, and that is one finding.
    const auto misuse = std::ranges::find_if(findings, [failure = failure](const Finding& finding) {
      return finding.failure->process == failure->process && finding.failure->call == failure->call;
    });
    if (misuse == findings.end()) {
      findings.push_back(JudgeApiError(blame, *failure));
    } else {
      misuse->severity = Severity::kError;
    }
  }
  return findings;
}

}  // namespace gputrace
