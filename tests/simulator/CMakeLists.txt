include(${PROJECT_SOURCE_DIR}/cmake/CudaHeaders.cmake)
include(stubs.cmake)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/simulator)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/simulator)
add_compile_options(-O1)

add_library(gpusim_support STATIC client/driver_link.cc node/node.cc node/settings.cc)
target_link_libraries(gpusim_support PUBLIC cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

add_executable(gpusim-truth node/truth_main.cc)
target_link_libraries(gpusim-truth PRIVATE gpusim_support)
add_custom_target(simulator DEPENDS gpusim-truth)

# gpusim_add_library(name major [VERSIONED] EXPORTS pattern... SOURCES file...)
# Like NVIDIA's, these libraries carry their own C++ runtime, and bind their own symbols at link
# time, so that no hook sees their inner calls. VERSIONED names the symbol version after the soname.
function(gpusim_add_library name major)
  cmake_parse_arguments(ARG "VERSIONED" "" "EXPORTS;SOURCES" ${ARGN})
  set(target gpusim_${name})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  if(ARG_VERSIONED)
    set(node lib${name}.so.${major})
  endif()
  file(CONFIGURE OUTPUT ${script} CONTENT "${node} { global: ${ARG_EXPORTS}; local: *; };\n")
  add_library(${target} SHARED ${ARG_SOURCES})
  set_target_properties(${target} PROPERTIES
                        OUTPUT_NAME ${name} SOVERSION ${major} LINK_DEPENDS ${script})
  target_link_libraries(${target} PRIVATE gpusim_support)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:-Bsymbolic,--gc-sections,-z,defs,-z,nodelete,--version-script=${script})
  add_dependencies(simulator ${target})
endfunction()

set(rest "[A-Za-z0-9_]+")

gputrace_join(sources driver)
gpusim_add_library(cuda 1 EXPORTS cu* SOURCES ${sources})
gpusim_scan(declared cuda.h "CUDAAPI +(cu${rest}) *\\(")
gpusim_scan(renamed cuda.h "[ (](cu[A-Za-z0-9]+_v[0-9])")
gpusim_add_stubs(gpusim_cuda ${declared} ${renamed})
gpusim_add_declared_table(gpusim_cuda)

gputrace_join(sources runtime)
gpusim_add_library(cudart 13 VERSIONED EXPORTS cuda* __cuda* SOURCES ${sources})
gpusim_scan(declared cuda_runtime_api.h "CUDARTAPI +(cuda${rest}) *\\(")
gpusim_add_stubs(gpusim_cudart ${declared} cudaProfilerStart cudaProfilerStop)

gpusim_add_library(nvidia-ml 1 EXPORTS nvml* SOURCES nvml/nvml.cc)
gpusim_scan(declared nvml.h "DECLDIR +(nvml${rest}) *\\(")
gpusim_add_stubs(gpusim_nvidia-ml ${declared})

gputrace_join(sources nccl)
gpusim_add_library(nccl 2 EXPORTS nccl* SOURCES ${sources})
gpusim_scan(declared nccl.h "ncclResult_t +(nccl${rest}) *\\(")
# PyTorch also imports these, from the device API and from an NCCL newer than our header.
gpusim_add_stubs(gpusim_nccl ${declared} ncclCommMemStats ncclCommResume ncclCommSuspend
                 ncclDevCommCreate ncclDevCommDestroy ncclGetLsaMultimemDevicePointer
                 ncclGetPeerDevicePointer ncclPutSignal ncclSignal ncclWaitSignal)

gpusim_add_library(cublas 13 VERSIONED EXPORTS cublas* SOURCES cublas/cublas.cc)
gpusim_scan(declared cublas_api.h "CUBLASWINAPI[ \n]+(cublas${rest}) *\\(")
gpusim_add_stubs(gpusim_cublas ${declared})

gpusim_add_library(cublasLt 13 VERSIONED EXPORTS cublasLt* SOURCES cublas/cublas_lt.cc)
gpusim_scan(declared cublasLt.h "CUBLASWINAPI[ \n]+(cublasLt${rest}) *\\(")
gpusim_add_stubs(gpusim_cublasLt ${declared})
