# The tests compile this as C and as C++. The target only tells clang-tidy how.
add_library(annotates OBJECT EXCLUDE_FROM_ALL annotates.c)
target_include_directories(annotates PRIVATE ${PROJECT_SOURCE_DIR}/include)
