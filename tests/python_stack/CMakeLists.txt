file(GLOB walker_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/interpose/stack/python_*.cc)

add_library(python_walker OBJECT ${walker_sources})
set_target_properties(python_walker PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(python_walker PRIVATE -fno-exceptions -fno-rtti -fno-threadsafe-statics)

add_library(python_probe MODULE python_probe.cc python_probe_stress.cc)
target_link_libraries(python_probe PRIVATE python_walker ${CMAKE_DL_LIBS})

add_executable(print_python_layout print_python_layout.cc)

gputrace_add_catch_test(python_interpreter_test
  SOURCES python_interpreter_test.cc LIBRARIES python_walker)
gputrace_add_catch_test(line_table_test LABEL analyzer
  SOURCES line_table_test.cc)
if(GPUTRACE_SANITIZE)
  target_compile_options(line_table_test PRIVATE
    -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(line_table_test PRIVATE -fsanitize=address,undefined)
endif()

# A test compiles this for each interpreter. The target only tells clang-tidy how.
file(GLOB python_headers /usr/include/python3*/Python.h)
list(TRANSFORM python_headers REPLACE "/Python.h$" "")
add_library(check_python_layout OBJECT EXCLUDE_FROM_ALL check_python_layout.c)
target_include_directories(check_python_layout SYSTEM PRIVATE ${python_headers})
