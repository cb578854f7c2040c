gputrace_join(reading read)
gputrace_join(hot ledger replay fold inspect)
list(APPEND hot ${reading})
set_source_files_properties(${reading} PROPERTIES
  COMPILE_DEFINITIONS GPUTRACE_VERSION="${PROJECT_VERSION}")
gputrace_join(cold system words symbolize views render dump monitor pack spool threads replay/saved diagnose
  diagnose/growth diagnose/fds diagnose/shm diagnose/limits diagnose/host diagnose/gpu diagnose/nccl
  diagnose/keepers diagnose/hang diagnose/endings
  system/${CMAKE_SYSTEM_PROCESSOR} threads/${CMAKE_SYSTEM_PROCESSOR})
gputrace_join(commands cli attach attach/${CMAKE_SYSTEM_PROCESSOR} doctor live)
add_library(analyzer STATIC ${hot} ${cold})
include(render/html/assets.cmake)
target_link_libraries(analyzer
  PUBLIC absl::btree absl::flat_hash_map absl::node_hash_map absl::statusor absl::strings absl::time
         ${spdlog_library} nlohmann_json::nlohmann_json
  PRIVATE cuda_headers PkgConfig::libdw PkgConfig::libzstd Threads::Threads ${CMAKE_DL_LIBS})
# Parsing these is half of the time that a file takes. scripts/lint checks the code without them.
set(GPUTRACE_COMMON_HEADERS <algorithm> <deque> <filesystem> <functional> <map> <set> <span>
  <absl/container/btree_map.h> <absl/container/flat_hash_map.h> <absl/container/node_hash_map.h>
  <absl/status/statusor.h> <spdlog/fmt/fmt.h>)
target_precompile_headers(analyzer PRIVATE ${GPUTRACE_COMMON_HEADERS})
set(GPUTRACE_COMMON_HEADERS ${GPUTRACE_COMMON_HEADERS} PARENT_SCOPE)
if(GPUTRACE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(analyzer PUBLIC ${sanitizers} -O0 -g1 -D_GLIBCXX_ASSERTIONS)
  target_link_options(analyzer PUBLIC ${sanitizers})
endif()

# This code runs once for each finding, not for each record, and takes much longer to optimise fully.
if(NOT GPUTRACE_SANITIZE)
  set_source_files_properties(${cold} ${commands} PROPERTIES
    COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
  # A vector load of two numbers that were just stored one by one has to wait for both stores.
  set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
elseif(GPUTRACE_FUZZ)
  # Every input goes through this code. Clang refuses a header that was precompiled at -O0 for it.
  set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
endif()

add_executable(gputrace ${commands})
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
