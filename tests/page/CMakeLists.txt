gputrace_add_catch_test(page_test LABEL analyzer SOURCES history_test.cc overview_test.cc LIBRARIES analyzer)
target_compile_options(page_test PRIVATE -O0)
