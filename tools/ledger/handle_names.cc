#include "tools/ledger/handle_names.h"

#include <array>

#include "tools/ledger/account.h"
#include "trace_format/limited.h"

namespace gputrace {
namespace {

// By cudnnBackendDescriptorType_t, to which cuDNN 8 and 9 have only ever appended.
constexpr auto kBackendTypes = std::to_array<What>({
    "cuDNN backend pointwise descriptor",
    "cuDNN backend convolution descriptor",
    "cuDNN backend engine descriptor",
    "cuDNN backend engine-config descriptor",
    "cuDNN backend engine-heuristics descriptor",
    "cuDNN backend execution-plan descriptor",
    "cuDNN backend intermediate-info descriptor",
    "cuDNN backend knob-choice descriptor",
    "cuDNN backend knob-info descriptor",
    "cuDNN backend layout-info descriptor",
    "cuDNN backend operation-convolution-forward descriptor",
    "cuDNN backend operation-convolution-backward-filter descriptor",
    "cuDNN backend operation-convolution-backward-data descriptor",
    "cuDNN backend operation-pointwise descriptor",
    "cuDNN backend operation-gen-stats descriptor",
    "cuDNN backend operation-graph descriptor",
    "cuDNN backend variant-pack descriptor",
    "cuDNN backend tensor descriptor",
    "cuDNN backend matmul descriptor",
    "cuDNN backend operation-matmul descriptor",
    "cuDNN backend operation-bn-finalize-statistics descriptor",
    "cuDNN backend reduction descriptor",
    "cuDNN backend operation-reduction descriptor",
    "cuDNN backend operation-bn-bwd-weights descriptor",
    "cuDNN backend resample descriptor",
    "cuDNN backend operation-resample-fwd descriptor",
    "cuDNN backend operation-resample-bwd descriptor",
    "cuDNN backend operation-concat descriptor",
    "cuDNN backend operation-signal descriptor",
    "cuDNN backend operation-norm-forward descriptor",
    "cuDNN backend operation-norm-backward descriptor",
    "cuDNN backend operation-reshape descriptor",
    "cuDNN backend rng descriptor",
    "cuDNN backend operation-rng descriptor",
    "cuDNN backend kernel-cache descriptor",
    "cuDNN backend operation-paged-cache-load descriptor",
    "cuDNN backend operation-block-scale-quantize descriptor",
    "cuDNN backend operation-block-scale-dequantize descriptor",
    "cuDNN backend device-properties descriptor",
    "cuDNN backend operation-expand-band-matrix descriptor",
    "cuDNN backend operation-contract-band-matrix descriptor",
    "cuDNN backend operation-sdpa-fwd descriptor",
    "cuDNN backend operation-moe-grouped-matmul descriptor",
    "cuDNN backend operation-sdpa-bwd descriptor",
    "cuDNN backend operation-diagonal-band-mask descriptor",
    "cuDNN backend operation-softmax descriptor",
});

}  // namespace

What HandleName(std::string_view resource, uint64_t traits) {
  if (resource == format::kThread) return kRunningThread;
  if (resource == format::kJoinableThread) return "unjoined thread";
  const bool typed = traits - 1 < kBackendTypes.size() && resource == "cudnn-backend-descriptor";
  return typed ? kBackendTypes[traits - 1] : What();
}

}  // namespace gputrace
