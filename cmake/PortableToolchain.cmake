# Chooses conda-forge's compiler, glibc 2.17 and libraries in place of the machine's, and sets
# `toolchain` to their folder. It comes before project(), which looks for the compiler.
# `target_libraries` is where the compiled libraries of GPUTRACE_PROCESSOR are.

cmake_host_system_information(RESULT machine QUERY OS_NAME OS_PLATFORM)
if(NOT machine STREQUAL "Linux;x86_64")
  message(FATAL_ERROR "A portable build, for either processor, is made on x86-64 Linux. Use this "
                      "machine's own compiler with\n  GPUTRACE_PORTABLE=OFF pip install ...")
elseif(NOT GPUTRACE_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "gputrace needs x86_64 or aarch64, not ${GPUTRACE_PROCESSOR}.")
endif()

if(NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE python3)
endif()
execute_process(
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/scripts/install_toolchain.py"
          ${GPUTRACE_PROCESSOR}
  OUTPUT_VARIABLE toolchain OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR
    "gputrace could not get its compiler and libraries from conda-forge; the reason is above.\n"
    "Set CONDA_FORGE_URL to a mirror, or use this machine's own with\n"
    "  GPUTRACE_PORTABLE=OFF pip install ...")
endif()

set(target_libraries "${toolchain}")
if(GPUTRACE_PROCESSOR STREQUAL "aarch64")
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR aarch64)
  set(target_libraries "${toolchain}/aarch64")
endif()
set(CMAKE_C_COMPILER "${toolchain}/bin/${GPUTRACE_PROCESSOR}-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${toolchain}/bin/${GPUTRACE_PROCESSOR}-conda-linux-gnu-g++")
set(CMAKE_ASM_COMPILER "${CMAKE_C_COMPILER}")
set(PKG_CONFIG_EXECUTABLE "${toolchain}/bin/pkg-config.bin")
set(ENV{PKG_CONFIG_LIBDIR} "${target_libraries}/lib/pkgconfig")
# An active conda environment or a cluster's modules describe another compiler with these.
foreach(variable CFLAGS CXXFLAGS ASMFLAGS LDFLAGS PKG_CONFIG_PATH CMAKE_PREFIX_PATH)
  unset(ENV{${variable}})
endforeach()
set(CMAKE_PREFIX_PATH "${target_libraries}" "${toolchain}")
set(CMAKE_FIND_ROOT_PATH "${target_libraries}" "${toolchain}")
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
add_link_options("LINKER:-rpath-link,${target_libraries}/lib")

# CentOS 7's libstdc++ is far too old, and manylinux allows no copy of a newer one.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc -Wl,--as-needed")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-include${CMAKE_CURRENT_LIST_DIR}/old_glibc.h>")
