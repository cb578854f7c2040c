// The environment variables that a report may advise, and so must know the values of. A trace has
// them as the process began, and each change that the program makes.
#pragma once

#include <array>
#include <string_view>

namespace gputrace::format {

inline constexpr auto kAdvisedVariables = std::to_array<std::string_view>({
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDNN_LOGLEVEL_DBG",
    "NCCL_DEBUG",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "MALLOC_ARENA_MAX",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_CONF",
    "TCMALLOC_RELEASE_RATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "HF_DATASETS_CACHE",
    "HF_HUB_CACHE",
    "HF_HOME",
    "TORCH_HOME",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "RAY_TMPDIR",
    "WANDB_DIR",
    "XDG_CACHE_HOME",
    "TMPDIR",
});

}  // namespace gputrace::format
