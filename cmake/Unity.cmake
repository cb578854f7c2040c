# Most of the time that a file of the analyzer takes goes into templates that its neighbours
# instantiate too. So the files of a folder are compiled, and linted, as one unit. Names in
# anonymous namespaces must therefore differ within a folder.

# gputrace_join(OUTPUT FOLDER...): sets OUTPUT to the units of the folders' sources.
function(gputrace_join output)
  set(units "")
  foreach(folder IN LISTS ARGN)
    get_filename_component(folder ${folder} ABSOLUTE)
    file(GLOB lines CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.cc)
    list(TRANSFORM lines REPLACE ".+" "#include \"\\0\"\n")
    list(JOIN lines "" text)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${folder})
    set(unit ${PROJECT_BINARY_DIR}/units/${name}.cc)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${text}")
    list(APPEND units ${unit})
  endforeach()
  set(${output} ${units} PARENT_SCOPE)
endfunction()
