# Finds the libraries of the command, and names all that are missing at once.

find_package(Threads REQUIRED)
foreach(package absl spdlog CLI11 nlohmann_json PkgConfig)
  find_package(${package} QUIET)
endforeach()
if(PkgConfig_FOUND)
  pkg_check_modules(libdw QUIET IMPORTED_TARGET libdw libelf)
  pkg_check_modules(libzstd QUIET IMPORTED_TARGET libzstd)
endif()

set(packages absl spdlog CLI11 nlohmann_json PkgConfig libdw libzstd)
set(debian_packages
  libabsl-dev libspdlog-dev libcli11-dev nlohmann-json3-dev pkg-config libdw-dev libzstd-dev)
set(missing "")
set(to_install "")
foreach(package debian_package IN ZIP_LISTS packages debian_packages)
  if(NOT ${package}_FOUND)
    string(APPEND missing " ${package}")
    string(APPEND to_install " ${debian_package}")
  endif()
endforeach()
if(missing)
  message(FATAL_ERROR "gputrace needs these, which were not found:${missing}\n"
                      "On Debian or Ubuntu:\n  apt-get install${to_install}\n"
                      "scripts/package needs none of them; see docs/install.md.")
endif()

# Their shared libraries would need a shared libstdc++.
if(GPUTRACE_PORTABLE)
  add_library(static_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/static_fmt.cc)
  target_include_directories(static_fmt SYSTEM PUBLIC "${toolchain}/include")
  set_property(TARGET spdlog::spdlog_header_only
               PROPERTY INTERFACE_LINK_LIBRARIES Threads::Threads static_fmt)
  set(spdlog_library spdlog::spdlog_header_only)
else()
  set(spdlog_library spdlog::spdlog)
endif()
