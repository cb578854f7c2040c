cmake_minimum_required(VERSION 3.22)

option(GPUTRACE_COMMAND "Build the command, and not only the library" ON)
option(GPUTRACE_TESTS "Build the tests" OFF)
option(GPUTRACE_SANITIZE "Build the analyzer and its tests with ASan and UBSan" OFF)
option(GPUTRACE_FUZZ "Link the fuzz targets with libFuzzer, as scripts/fuzz does" OFF)
option(GPUTRACE_PORTABLE "Build for any Linux with glibc 2.17, with conda-forge's tools" OFF)
set(GPUTRACE_PROCESSOR x86_64 CACHE STRING "What a portable build is for: x86_64 or aarch64")

if(GPUTRACE_PORTABLE)
  include(cmake/PortableToolchain.cmake)
endif()
project(gputrace VERSION 0.1.0 LANGUAGES NONE)
if(NOT "${CMAKE_SYSTEM_NAME} ${CMAKE_SYSTEM_PROCESSOR}" MATCHES "^Linux (x86_64|aarch64)$")
  message(FATAL_ERROR "gputrace needs Linux on x86-64 or aarch64, and this build is for "
                      "${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()
enable_language(C CXX ASM)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Records and findings are built with designated initialisers that leave defaults out.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # As on x86-64, so that a trace gives the same report on both.
  add_compile_options(-fsigned-char -ffp-contract=off)
endif()
include_directories(${PROJECT_SOURCE_DIR})

# The library and the command find each other by relative path, built or installed.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libgputrace.so goes, under the prefix")
include(GNUInstallDirs)
include(cmake/CudaHeaders.cmake)
include(cmake/Unity.cmake)

add_subdirectory(interpose)
if(GPUTRACE_COMMAND)
  include(cmake/Libraries.cmake)
  add_subdirectory(tools)
  include(cmake/Install.cmake)
endif()

if(GPUTRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
