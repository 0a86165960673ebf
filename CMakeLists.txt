cmake_minimum_required(VERSION 3.25)
project(Redpoll VERSION 0.1.0 LANGUAGES CXX)

option(REDPOLL_HOST "Build the layers past the device library, and the redpoll command" ON)
option(REDPOLL_SMALL "Build all but the training step for size, as a phone wants it" OFF)
option(REDPOLL_TESTS "Build the C++ tests" OFF)
option(REDPOLL_PYTHON "Build the Python extension" OFF)
option(REDPOLL_FUZZ "Link the fuzz targets with libFuzzer; it needs clang" OFF)
option(REDPOLL_PRECOMPILE "Precompile common headers: quicker once, but ccache keeps nothing" OFF)
option(REDPOLL_WERROR "Treat warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/small.cmake)
include(cmake/layers.cmake)

# In order: a layer may depend only on those before it.
set(device_layers base program graph lower compile kernels runtime formats data update protocol device)
set(layers ${device_layers} capi)
if(REDPOLL_HOST)
  list(APPEND layers archives datasets federation web simulator server cli)
endif()

if(REDPOLL_TESTS)
  enable_language(C)
  enable_testing()
  include(cmake/googletest.cmake)
endif()

foreach(layer IN LISTS layers)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
    add_subdirectory(src/${layer})
    if(REDPOLL_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/${layer}/CMakeLists.txt)
      add_subdirectory(tests/${layer})
    endif()
  endif()
endforeach()

if(REDPOLL_FUZZ OR (REDPOLL_TESTS AND REDPOLL_HOST))
  add_subdirectory(tests/fuzz)
endif()

if(REDPOLL_TESTS AND REDPOLL_HOST)
  add_subdirectory(examples/c-app)
endif()

if(REDPOLL_PYTHON)
  add_subdirectory(bindings/python)
endif()
