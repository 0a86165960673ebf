# A toolchain with a C library of its own, as for a browser or Android, must not see the host's other headers.
# So it gets the libraries that are headers alone through a folder of links.
if(CMAKE_CROSSCOMPILING AND (CMAKE_SYSROOT OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"))
  set(links ${PROJECT_BINARY_DIR}/host-headers)
  file(MAKE_DIRECTORY ${links})
  foreach(header nlohmann/json.hpp flatbuffers/flatbuffers.h hwy/highway.h fast_float/fast_float.h)
    cmake_path(GET header PARENT_PATH library)
    find_path(${library}_folder ${header} REQUIRED NO_CMAKE_FIND_ROOT_PATH PATHS /usr/include /opt/homebrew/include)
    file(CREATE_LINK ${${library}_folder}/${library} ${links}/${library} SYMBOLIC)
  endforeach()
  foreach(variable JSON_HEADERS FLATBUFFERS_HEADERS HIGHWAY_HEADERS FAST_FLOAT_HEADERS)
    set(${variable} ${links} CACHE PATH "")
  endforeach()
endif()
