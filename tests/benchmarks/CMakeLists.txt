# Each benchmark builds the programs that it needs.
file(GLOB programs CONFIGURE_DEPENDS *.c *.cc)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  target_compile_definitions(bench_${name} PRIVATE _GNU_SOURCE)
  target_link_libraries(bench_${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_sources(bench_nccl_ranks PRIVATE ${PROJECT_SOURCE_DIR}/tools/ledger/nccl_sequence.cc)
