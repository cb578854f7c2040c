# What an installation holds. The wheel, the tarball and `cmake --install` all get this one tree.

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME gputrace)
set(private_folder ${CMAKE_INSTALL_LIBDIR}/gputrace)
set(data_folder ${CMAKE_INSTALL_DATADIR}/gputrace)

install(TARGETS gputrace gputrace_library)
install(TARGETS doctor-workload DESTINATION ${private_folder})
install(FILES include/gputrace.h TYPE INCLUDE)
install(FILES docs/report.schema.json DESTINATION ${data_folder})
install(FILES LICENSE NOTICE DESTINATION ${data_folder}/licenses)
# The wheel leaves this component out, and has the module in site-packages.
install(DIRECTORY python/gputrace DESTINATION ${data_folder}/python COMPONENT python
        PATTERN __pycache__ EXCLUDE)

if(GPUTRACE_PORTABLE)
  # elfutils stays a shared library so that it can be replaced, as the LGPL requires.
  foreach(name libdw.so.1 libelf.so.1 libbz2.so.1.0 liblzma.so.5 libz.so.1 libzstd.so.1)
    configure_file("${target_libraries}/lib/${name}" ${private_folder}/${name} COPYONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${private_folder}/${name} DESTINATION ${private_folder})
  endforeach()
  install(DIRECTORY "${toolchain}/licenses" DESTINATION ${data_folder})

  gputrace_collect_nvidia_notices(${PROJECT_BINARY_DIR}/nvidia)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/nvidia DESTINATION ${data_folder}/licenses)
endif()
