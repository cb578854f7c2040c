gputrace_join(sources .)
file(GLOB files CONFIGURE_DEPENDS *.cc)
gputrace_add_catch_test(analyzer_test LABEL analyzer BY_FILE ${files}
  SOURCES ${sources} LIBRARIES analyzer fuzz_inputs)
target_precompile_headers(analyzer_test PRIVATE ${GPUTRACE_COMMON_HEADERS} ../catch.h)
# Optimising these takes far longer than running them.
target_compile_options(analyzer_test PRIVATE -O0)
target_compile_definitions(analyzer_test PRIVATE RELEASED_TRACES="${PROJECT_SOURCE_DIR}/tests/released")
