#include <algorithm>
#include <map>

#include "spdlog/fmt/fmt.h"
#include "tools/diagnose/advice.h"
#include "tools/diagnose/diagnoses.h"
#include "tools/diagnose/gpu/handle_misuse.h"
#include "tools/words/wording.h"

namespace gputrace {
namespace {

// Programs probe with calls that may fail. Such a failure is blamed only if the process then died.
constexpr Time kApiAftermath = 10 * kSecond;
constexpr uint64_t kExclusiveMode = 3;  // NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
constexpr uint64_t kProhibitedMode = 2;

struct Status {
  const char* name;
  const char* advice = nullptr;
  bool fatal = false;      // The context is of no further use.
  bool of_kernel = false;  // A kernel did wrong, and the advice is how to find it.
};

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

bool OfCudnn(const Failure& failure) {
  return ResourceId(failure.resource)->provider == Resource::Provider::kCudnn;
}
bool OfCublas(const Failure& failure) {
  return ResourceId(failure.resource)->provider == Resource::Provider::kCublas;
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
  if (OfCudnn(failure)) return nullptr;
  return OfCublas(failure) ? CublasStatus(failure.error) : CudaStatus(failure.error);
}

const Cause& FamilyOf(const Failure& failure) {
  return OfCudnn(failure)    ? causes::kCudnnError
         : OfCublas(failure) ? causes::kCublasError
                             : causes::kCudaError;
}

bool Mattered(const Blame& blame, const Failure& failure) {
  const Status* status = StatusOf(failure);
  if (status != nullptr && status->fatal) return true;
  const Process& process = blame.process(failure.process);
  return !failure.recovered && !failure.call_worked_later && process.ending.failed() &&
         !blame.WasStopped(failure.process) && !blame.WentOn(failure) &&
         process.work_end() < failure.last_time + kApiAftermath;
}

Finding ExplainApiError(const Blame& blame, const Failure& failure) {
  Finding finding = BeginGpuFinding(blame, failure, FamilyOf(failure));
  // Nearly every job asks whether there is a GPU, and one that finds none can fail for any reason.
  finding.severity = failure.call == "cuInit" ? Severity::kNote : Severity::kError;
  finding.evidence = {{"", finding.failure->site}};
  const Status* status = StatusOf(failure);
  if (status != nullptr && status->advice != nullptr) finding.advice = {status->advice};
  const Process& process = blame.process(failure.process);
  if (status != nullptr && status->of_kernel)
    finding.advice = {AdviseLaunchBlocking(process, failure.time)};
  if (OfCudnn(failure)) finding.advice = {AdviseCudnnLog(process, failure.time)};
  if (const auto& scene = failure.scene->card) {
    const Card& card = blame.ledger().cards[scene->card];
    if (card.compute_mode == kExclusiveMode)
      finding.evidence.push_back(
          {"The card is in exclusive mode, and takes one process at a time."});
    if (card.compute_mode == kProhibitedMode)
      finding.evidence.push_back({"The card's compute mode prohibits all contexts."});
    if (card.ecc_errors != 0)
      finding.evidence.push_back(
          {fmt::format("The card has had {}.", Count(card.ecc_errors, "uncorrected ECC error"))});
  }
  finding.identity = {.cause = finding.cause, .number = static_cast<uint64_t>(failure.error)};
  blame.Involve(finding, failure.process);
  return finding;
}

}  // namespace

Finding BeginGpuFinding(const Blame& blame, const Failure& failure, const Cause& cause) {
  Finding finding = blame.Begin(cause, failure, "");
  FailedCall& failed = *finding.failure;
  const Status* status = StatusOf(failure);
  failed.error = status != nullptr ? status->name
                                   : fmt::format("{} status {}",
                                                 OfCudnn(failure)    ? "cuDNN"
                                                 : OfCublas(failure) ? "cuBLAS"
                                                                     : "CUDA",
                                                 failure.error);
  // The program made the runtime's call, and the driver's beneath it is a detail.
  if (!failed.name.empty()) std::swap(failed.call, failed.name);
  finding.summary = fmt::format("{} failed with {} ({}, {} in)", failed.call, failed.error,
                                blame.Who(failure.process), Duration(failure.time));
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
    // A library that notices a misuse fails the call, and that is one story.
    const auto misuse = std::ranges::find_if(findings, [failure = failure](const Finding& finding) {
      return finding.failure->process == failure->process && finding.failure->call == failure->call;
    });
    if (misuse == findings.end()) {
      findings.push_back(ExplainApiError(blame, *failure));
    } else {
      misuse->severity = Severity::kError;
    }
  }
  return findings;
}

}  // namespace gputrace
