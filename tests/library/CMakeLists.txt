add_custom_target(library_tests)
add_compile_definitions(_GNU_SOURCE)
# Each call in the source must be made, by the name that it has there.
add_compile_options(-O1 -U_FORTIFY_SOURCE -fno-builtin)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS})

function(add_program name)
  add_executable(${name} ${ARGN})
  # The loader's lazy binding would hide the hooks' own use of the stack.
  target_link_options(${name} PRIVATE LINKER:-z,now)
  add_dependencies(library_tests ${name})
endfunction()

function(add_fixture_library name source)
  add_library(${name} SHARED libraries/${source})
  add_dependencies(library_tests ${name})
endfunction()

file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  list(FILTER programs EXCLUDE REGEX old_posix_spawn)
endif()
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_program(${name} ${source})
endforeach()

file(GLOB random_sources CONFIGURE_DEPENDS random_calls/*.c)
add_program(random_calls ${random_sources})

add_fixture_library(outside_main outside_main.c)
# So that its constructor runs before the tracer's, and its destructor after.
target_link_libraries(calls_outside_main PRIVATE outside_main)

add_fixture_library(answer_first answer.c)
add_fixture_library(answer_second answer.c)
add_fixture_library(answer_on_runpath answer.c)
target_compile_definitions(answer_first PRIVATE ANSWER=1)
target_compile_definitions(answer_second PRIVATE ANSWER=2)
target_compile_definitions(answer_on_runpath PRIVATE ANSWER=3)
target_link_libraries(symbol_lookups PRIVATE -Wl,--no-as-needed answer_first answer_second)
target_link_options(symbol_lookups PRIVATE LINKER:--enable-new-dtags)

foreach(version 8 9)
  set(map ${CMAKE_CURRENT_BINARY_DIR}/cudnn${version}.map)
  file(CONFIGURE OUTPUT ${map} CONTENT "libcudnn.so.${version} { global: cudnn*; };\n")
  add_fixture_library(mock_cudnn${version} mock_cudnn.c)
  target_compile_definitions(mock_cudnn${version} PRIVATE VERSION=${version})
  target_link_options(mock_cudnn${version} PRIVATE LINKER:--version-script=${map})
  add_fixture_library(cudnn${version}_user cudnn_user.c)
  target_link_libraries(cudnn${version}_user PRIVATE mock_cudnn${version})
endforeach()

add_fixture_library(operators operators.cc)
target_compile_options(operators PRIVATE -fexceptions -fsized-deallocation -w)
