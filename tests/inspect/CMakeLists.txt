add_executable(look_probe look_probe.cc)
target_link_libraries(look_probe PRIVATE analyzer)
target_compile_options(look_probe PRIVATE -O0)
