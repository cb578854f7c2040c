# Constructors run in this order, and that of startup/ must be the last.
gputrace_join(sources system state loader signals run log stack process facts heap hooks hooks/cuda
  startup)
add_library(gputrace_library SHARED ${sources} arch/${CMAKE_SYSTEM_PROCESSOR}/trampolines.S)

file(RELATIVE_PATH bin_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
target_compile_definitions(gputrace_library PRIVATE GPUTRACE_BIN_FROM_LIB="${bin_from_lib}")
target_link_libraries(gputrace_library PRIVATE cuda_headers)

# Unwind tables stay: thread cancellation and the program's exceptions pass through hooks. The
# library is not marked for shadow stacks, since the vfork hook moves a return address.
target_compile_options(gputrace_library PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-O2 -fno-tree-vectorize -fno-exceptions -fno-rtti
    -fno-threadsafe-statics -fvisibility=hidden -fvisibility-inlines-hidden -ftls-model=initial-exec
    -fasynchronous-unwind-tables -fno-stack-protector -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS>)

# Large tables go after all else, so that the small variables share a few pages. Older versions of
# Clang cannot be told what is large.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag("-mcmodel=medium -mlarge-data-threshold=4000" HAVE_LARGE_DATA_THRESHOLD)
if(HAVE_LARGE_DATA_THRESHOLD)
  target_compile_options(gputrace_library PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-mcmodel=medium -mlarge-data-threshold=4000>)
endif()

# Linked as C, so that any use of libstdc++ fails here. Binding is immediate because the loader's
# lazy path needs kilobytes of stack, and the library is never unloaded.
target_link_options(gputrace_library PRIVATE
  LINKER:-z,defs,-z,now,-z,nodelete,-Bsymbolic-functions,--as-needed
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set_target_properties(gputrace_library PROPERTIES
  OUTPUT_NAME gputrace
  LINKER_LANGUAGE C
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
