set(stack ${PROJECT_SOURCE_DIR}/interpose/stack)
set(loader ${PROJECT_SOURCE_DIR}/interpose/loader)
set(parser_sources ${stack}/cfi_program.cc ${stack}/eh_frame.cc)

# A library whose code and debug information depend on the options given, not on the build type.
function(add_stack_fixture name source)
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES PREFIX "" LINKER_LANGUAGE C)
  target_compile_options(${name} PRIVATE -O2 -fno-sanitize=all ${ARGN})
  target_link_options(${name} PRIVATE -fno-sanitize=all -Wl,--build-id=0x0123456789abcdef)
endfunction()
set(fixtures FIXTURES="${CMAKE_CURRENT_BINARY_DIR}")

add_stack_fixture(small_frame ${CMAKE_SYSTEM_PROCESSOR}/sized_frame.S -DFRAME_SIZE=24)
add_stack_fixture(large_frame ${CMAKE_SYSTEM_PROCESSOR}/sized_frame.S -DFRAME_SIZE=104)
gputrace_add_catch_test(unwinder_test
  SOURCES unwinder_test.cc unwinder_stacks_test.cc rule_cache_test.cc
          ${CMAKE_SYSTEM_PROCESSOR}/odd_frames.S
          ${parser_sources} ${stack}/stack_memory.cc ${stack}/unwinder.cc
          ${loader}/link_maps.cc ${loader}/modules.cc
  LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(unwinder_test PRIVATE ${fixtures})
target_compile_options(unwinder_test PRIVATE -O2 -fno-sanitize=all)
# Lazy binding would put the loader's frames under the single-stepping test.
target_link_options(unwinder_test PRIVATE -Wl,-z,now)
add_dependencies(unwinder_test small_frame large_frame)

gputrace_add_catch_test(eh_frame_test LABEL analyzer SOURCES eh_frame_test.cc ${parser_sources})

if(NOT GPUTRACE_COMMAND)
  return()
endif()

add_stack_fixture(with_dwarf5 symbols_fixture.cc -gdwarf-5)
add_stack_fixture(with_dwarf4 symbols_fixture.cc -gdwarf-4 -gz)
add_stack_fixture(without_dwarf symbols_fixture.cc -g0)
add_custom_command(TARGET with_dwarf5 POST_BUILD
  COMMAND ${CMAKE_OBJCOPY} --remove-section=.debug_aranges with_dwarf5.so without_aranges.so
  COMMAND ${CMAKE_OBJCOPY} --strip-all with_dwarf5.so stripped.so)

file(GLOB elf_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/symbolize/elf_*.cc)
gputrace_add_catch_test(elf_symbols_test LABEL analyzer
  SOURCES elf_symbols_test.cc function_name_test.cc ${elf_sources}
  LIBRARIES absl::flat_hash_map absl::statusor absl::strings dw elf ${CMAKE_DL_LIBS})
target_compile_definitions(elf_symbols_test PRIVATE ${fixtures})
add_dependencies(elf_symbols_test with_dwarf5 with_dwarf4 without_dwarf)

if(GPUTRACE_SANITIZE)
  foreach(test eh_frame_test elf_symbols_test)
    target_compile_options(${test} PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_link_options(${test} PRIVATE -fsanitize=address,undefined)
  endforeach()
endif()

gputrace_add_catch_test(stack_memo_test SOURCES stack_memo_test.cc)
