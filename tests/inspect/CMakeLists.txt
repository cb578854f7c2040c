add_executable(look_probe look_probe.cc)
target_link_libraries(look_probe PRIVATE analyzer)
target_compile_options(look_probe PRIVATE -O0)

gputrace_add_catch_test(damaged_heap_test LABEL analyzer
  SOURCES damaged_heap_test.cc heap_image.cc LIBRARIES analyzer)
