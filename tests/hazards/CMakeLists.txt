add_custom_target(hazard_tests)
add_compile_definitions(_GNU_SOURCE)
# Each call in the source must be made, by the name and on the line that it has there.
add_compile_options(-O1 -g -U_FORTIFY_SOURCE -fno-builtin)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB programs CONFIGURE_DEPENDS programs/*.c programs/*.cc)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  # The loader's lazy binding would hide the hooks' own use of the stack.
  target_link_options(${name} PRIVATE LINKER:-z,now)
  add_dependencies(hazard_tests ${name})
endforeach()

foreach(name first_plugin second_plugin bound_deeply)
  add_library(${name} MODULE libraries/${name}.c)
  add_dependencies(hazard_tests ${name})
endforeach()
add_library(displaced_plugin MODULE libraries/first_plugin.c)
target_link_options(displaced_plugin PRIVATE LINKER:-Ttext-segment=0x400000)
add_dependencies(hazard_tests displaced_plugin)
target_link_options(binds_deeply PRIVATE LINKER:--export-dynamic)
