# cmake -DFOLDER=... -DALLOWED=a,b -P check_includes.cmake: fails if a file in FOLDER includes a header of a
# layer that is not allowed. All layers share one include path, so the compiler would not notice.
cmake_minimum_required(VERSION 3.25)

string(REPLACE "," ";" allowed ${ALLOWED})
file(GLOB_RECURSE files ${FOLDER}/*.cpp ${FOLDER}/*.h)
foreach(file IN LISTS files)
  file(STRINGS ${file} lines REGEX "^#include \"[^/\"]+/")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include \"([^/]+)/.*" "\\1" layer "${line}")
    if(IS_DIRECTORY ${FOLDER}/../${layer} AND NOT layer IN_LIST allowed)
      message(SEND_ERROR "${file} includes a header of '${layer}', which its layer does not use")
    endif()
  endforeach()
endforeach()
