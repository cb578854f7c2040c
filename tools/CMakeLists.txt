file(GLOB sources CONFIGURE_DEPENDS
  read/*.cc ledger/*.cc replay/*.cc symbolize/*.cc diagnose/*.cc render/*.cc dump/*.cc monitor/*.cc
  host/*.cc fold/*.cc pack/*.cc spool/*.cc)
add_library(analyzer STATIC ${sources})
include(render/html/assets.cmake)
target_link_libraries(analyzer
  PUBLIC absl::btree absl::flat_hash_map absl::node_hash_map absl::statusor absl::strings absl::time
         ${spdlog_library} nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::libdw PkgConfig::libzstd Threads::Threads ${CMAKE_DL_LIBS})
# Parsing these is half of the time that a file takes. scripts/lint checks the code without them.
set(GPUTRACE_COMMON_HEADERS <algorithm> <deque> <filesystem> <functional> <map> <set> <span>
  <absl/container/btree_map.h> <absl/container/flat_hash_map.h> <absl/container/node_hash_map.h>
  <absl/status/statusor.h> <spdlog/fmt/fmt.h> <trace_format/records.h>)
target_precompile_headers(analyzer PRIVATE ${GPUTRACE_COMMON_HEADERS})
set(GPUTRACE_COMMON_HEADERS ${GPUTRACE_COMMON_HEADERS} PARENT_SCOPE)
set_source_files_properties(monitor/nvml.cc PROPERTIES
  INCLUDE_DIRECTORIES $<TARGET_PROPERTY:cuda_headers,INTERFACE_INCLUDE_DIRECTORIES>)
if(GPUTRACE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(analyzer PUBLIC ${sanitizers} -O0 -g1 -D_GLIBCXX_ASSERTIONS)
  target_link_options(analyzer PUBLIC ${sanitizers})
endif()

# This code runs once for each finding, not for each record, and takes much longer to optimise fully.
file(GLOB cold CONFIGURE_DEPENDS cli/*.cc attach/*.cc doctor/*.cc diagnose/*.cc render/*.cc dump/*.cc)
if(NOT GPUTRACE_SANITIZE)
  set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
elseif(GPUTRACE_FUZZ)
  # Every input goes through this code. Clang refuses a header that was precompiled at -O0 for it.
  file(GLOB hot CONFIGURE_DEPENDS read/*.cc replay/*.cc ledger/*.cc fold/*.cc)
  set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()

file(GLOB sources CONFIGURE_DEPENDS cli/*.cc attach/*.cc doctor/*.cc)
add_executable(gputrace ${sources})
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(gputrace PRIVATE
  GPUTRACE_LIB_FROM_BIN="${lib_from_bin}" GPUTRACE_VERSION="${PROJECT_VERSION}")
target_precompile_headers(gputrace PRIVATE ${GPUTRACE_COMMON_HEADERS})
target_link_libraries(gputrace PRIVATE analyzer CLI11::CLI11 PkgConfig::libdw Threads::Threads)
target_link_options(gputrace PRIVATE LINKER:--export-dynamic-symbol=gputrace_untraced)
set_target_properties(gputrace PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})

# The command is never traced, so `gputrace doctor` traces this.
file(GLOB sources CONFIGURE_DEPENDS doctor/workload/*.cc)
add_executable(doctor-workload ${sources})
target_link_libraries(doctor-workload PRIVATE cuda_headers ${CMAKE_DL_LIBS})
set_target_properties(doctor-workload PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}/gputrace)
add_dependencies(gputrace doctor-workload)

# A copy for another machine keeps its shared libraries in lib/gputrace. LD_LIBRARY_PATH would also
# force them on the job. RUNPATH, unlike RPATH, would not reach their own dependencies, and would
# yield to whatever the job's LD_LIBRARY_PATH holds.
target_link_options(gputrace PRIVATE LINKER:--disable-new-dtags)
target_link_options(doctor-workload PRIVATE LINKER:--disable-new-dtags)
set_property(TARGET gputrace APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${lib_from_bin}/gputrace")
set_property(TARGET doctor-workload APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
set_target_properties(gputrace doctor-workload PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
if(NOT GPUTRACE_PORTABLE)
  set_target_properties(gputrace doctor-workload PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
