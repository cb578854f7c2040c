// What is concluded of a GPU. For a card that refused a request, that is its GpuEvidence.
#pragma once

#include "tools/diagnose/gpu/gpu_cause.h"
#include "tools/diagnose/text.h"

namespace gputrace {

struct OutOfPinned {
  uint64_t held = 0;
  uint64_t cached = 0;      // In PyTorch's blocks, each of a power of two.
  uint64_t in_tensors = 0;  // 0 if that is not known.
};

// The runtime can fail before there is a device to name.
struct OutOfUnknownCard {};

// What is known of one of the statuses of CUDA or cuBLAS.
struct GpuStatus {
  const char* name;
  const char* advice = nullptr;
  bool fatal = false;      // The context is of no further use.
  bool of_kernel = false;  // A kernel did wrong, and the advice is how to find it.
};

struct ApiError {
  const GpuStatus* status = nullptr;  // Null if nothing is.
};

struct HandleMisuse {
  const Misuse& misuse;
  bool none_created = false;  // The process may make its handles out of sight.
  bool crashed = false;
};

struct StrayContexts {
  uint64_t device = 0;
  Amount total;
  bool by_thread = false;  // A thread that the job started made the first.
};

void Tell(const GpuEvidence& facts, Words& out);
// Of a finding with a step: the end of its headline, and all that follows its failing line.
std::string VerdictOnStep(const GpuEvidence& facts, const Words& out);
void TellOfStep(const GpuEvidence& facts, Words& out);

void Tell(const OutOfPinned& facts, Words& out);
void Tell(const OutOfUnknownCard& facts, Words& out);
void Tell(const ApiError& facts, Words& out);
void Tell(const HandleMisuse& facts, Words& out);
void Tell(const StrayContexts& facts, Words& out);

// As Blame::Begin, for a call that fails with a status of CUDA's, cuDNN's or cuBLAS's.
Finding BeginGpuFinding(const Blame& blame, const Failure& failure, const Cause& cause);

// Handles of cuDNN and cuBLAS that were destroyed when they were not there to destroy.
std::vector<Finding> DiagnoseHandleMisuse(const Blame& blame);

}  // namespace gputrace
