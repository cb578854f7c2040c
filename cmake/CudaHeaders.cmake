# Defines `cuda_headers`: NVIDIA's declarations, with nothing to link. Each header comes from
# GPUTRACE_CUDA_INCLUDE_DIRS if that is set, else from a CUDA 13 Toolkit, else from NVIDIA's wheels.
include_guard(GLOBAL)

set(GPUTRACE_CUDA_INCLUDE_DIRS "" CACHE STRING
    "Folders that hold the CUDA 13, cuDNN and NCCL headers; when set, nothing is downloaded")
option(GPUTRACE_CUDA_TOOLKIT "Take headers from an installed CUDA 13 Toolkit" ON)

set(cuda_header_names cudnn.h cuda.h cuda_runtime_api.h crt/host_defines.h nvml.h nccl.h nv/target)

function(gputrace_find_toolkit_headers result)
  set(${result} "" PARENT_SCOPE)
  foreach(toolkit ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
    if(EXISTS "${toolkit}/include/cuda.h")
      file(STRINGS "${toolkit}/include/cuda.h" version REGEX "^#define CUDA_VERSION +13[0-9]+")
      if(version)
        set(${result} "${toolkit}/include" PARENT_SCOPE)
        return()
      endif()
    endif()
  endforeach()
endfunction()

function(gputrace_add_cuda_headers)
  # The wheels are large, so a build asks only for the headers that it includes.
  set(missing ${cuda_header_names})
  if(GPUTRACE_TESTS)
    list(APPEND missing cublas_v2.h cublasLt.h)
  endif()

  set(folders ${GPUTRACE_CUDA_INCLUDE_DIRS})
  if(NOT folders AND GPUTRACE_CUDA_TOOLKIT)
    gputrace_find_toolkit_headers(folders)
  endif()
  foreach(header ${missing})
    foreach(folder ${folders})
      if(EXISTS "${folder}/${header}")
        list(REMOVE_ITEM missing ${header})
      endif()
    endforeach()
  endforeach()

  list(JOIN missing ", " names)
  if(missing AND GPUTRACE_CUDA_INCLUDE_DIRS)
    message(FATAL_ERROR "GPUTRACE_CUDA_INCLUDE_DIRS lacks ${names}. "
                        "Add their folders, or set it to nothing to have them downloaded.")
  elseif(missing)
    set(ENV{PYTHON} "${Python_EXECUTABLE}")
    execute_process(COMMAND "${PROJECT_SOURCE_DIR}/scripts/cuda-headers" ${missing}
                    OUTPUT_VARIABLE fetched OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "Could not get ${names} from NVIDIA's wheels. Without access to PyPI, "
                          "pass -DGPUTRACE_CUDA_INCLUDE_DIRS=\"FOLDER;...\" to use your own copy.")
    endif()
    string(REPLACE "\n" ";" fetched "${fetched}")
    list(APPEND folders ${fetched})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
                 "${PROJECT_SOURCE_DIR}/scripts/requirements/cuda-headers.txt")
  endif()

  list(REMOVE_DUPLICATES folders)
  message(STATUS "CUDA headers: ${folders}")
  add_library(cuda_headers INTERFACE)
  target_include_directories(cuda_headers SYSTEM INTERFACE ${folders})
endfunction()

# Each header opens with its terms, and most ask that software which uses them repeat those.
function(gputrace_collect_nvidia_notices destination)
  get_target_property(folders cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
  foreach(header ${cuda_header_names})
    foreach(folder ${folders})
      if(EXISTS "${folder}/${header}")
        file(READ "${folder}/${header}" opening LIMIT 8192)
        string(FIND "${opening}" "\n#" first_directive)
        string(SUBSTRING "${opening}" 0 ${first_directive} notice)
        string(REPLACE "/" "-" name ${header})
        file(WRITE ${destination}/${name}.txt "${notice}")
        # NCCL's only points to its licence, which comes with its wheel.
        if(header STREQUAL "nccl.h" AND EXISTS "${folder}/License.txt")
          file(COPY_FILE "${folder}/License.txt" ${destination}/nccl-LICENSE.txt)
        endif()
        break()
      endif()
    endforeach()
  endforeach()
endfunction()

gputrace_add_cuda_headers()
