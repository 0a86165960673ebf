# cmake -DSOURCES=src -DLAYER=src/b "-DALLOWED=src/a;src/b" -P check_includes.cmake, with full paths: fails if a
# file of LAYER includes a header of a layer that is not allowed. All layers share one include path, so the
# compiler would not notice.
cmake_minimum_required(VERSION 3.25)

# The nearest folder above the file that has a CMakeLists.txt.
function(layer_of file variable)
  cmake_path(GET file PARENT_PATH folder)
  while(NOT EXISTS ${folder}/CMakeLists.txt AND NOT folder STREQUAL SOURCES)
    cmake_path(GET folder PARENT_PATH folder)
  endwhile()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE files ${LAYER}/*.cpp ${LAYER}/*.h)
foreach(file IN LISTS files)
  layer_of(${file} owner)
  if(NOT owner STREQUAL LAYER)
    continue()
  endif()
  file(STRINGS ${file} headers REGEX "^#include \"")
  list(TRANSFORM headers REPLACE "^#include \"([^\"]+)\".*" "\\1")
  foreach(header IN LISTS headers)
    layer_of(${SOURCES}/${header} used)
    if(EXISTS ${SOURCES}/${header} AND NOT used IN_LIST ALLOWED)
      message(SEND_ERROR "${file} includes '${header}', from a layer that its CMakeLists.txt does not use")
    endif()
  endforeach()
endforeach()
