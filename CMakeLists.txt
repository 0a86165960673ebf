cmake_minimum_required(VERSION 3.25)
project(Redpoll VERSION 0.1.0 LANGUAGES CXX)

option(REDPOLL_HOST "Build the layers past the device library, and the redpoll command" ON)
option(REDPOLL_SMALL "Build all but the training step for size, as a phone wants it" OFF)
option(REDPOLL_TOKENIZER "Build the tokenizer, so that models take texts; it needs PCRE2" ON)
option(REDPOLL_TESTS "Build the C++ tests" OFF)
option(REDPOLL_PYTHON "Build the Python extension" OFF)
option(REDPOLL_JNI "Build the native part of the Kotlin library" OFF)
option(REDPOLL_FUZZ "Link the fuzz targets with libFuzzer; it needs clang" OFF)
option(REDPOLL_UNITY "Compile a layer's files in batches: quicker in all, slower after one edit" ON)
option(REDPOLL_WERROR "Treat warnings as errors" OFF)
set(REDPOLL_SODIUM_SOURCE "" CACHE PATH "The source of libsodium, for a platform that has no build of it")
set(REDPOLL_UTF8PROC_SOURCE "" CACHE PATH "The source of utf8proc, for a platform that has no build of it")
set(REDPOLL_PCRE2_SOURCE "" CACHE PATH "The source of PCRE2, for a platform that has no build of it")
set(REDPOLL_SIMDJSON_SOURCE "" CACHE PATH "The source of simdjson, where the system's is built for another C++ library")

if(REDPOLL_TESTS OR REDPOLL_SODIUM_SOURCE OR REDPOLL_UTF8PROC_SOURCE OR REDPOLL_PCRE2_SOURCE)
  enable_language(C)
endif()

include(cmake/settings.cmake)
include(cmake/small.cmake)
include(cmake/layers.cmake)
include(cmake/sodium.cmake)
include(cmake/utf8proc.cmake)
include(cmake/pcre2.cmake)
include(cmake/host_headers.cmake)

# In order: a layer may depend only on those before it.
set(layers
  base
  engine/model engine/graph engine/lower engine/compile engine/kernels engine/runtime
  device/tokenizer device/data device/formats device/update device/algorithms device/protocol device/task
  device/components device/runner device/capi)
if(REDPOLL_HOST)
  include(cmake/simdjson.cmake)
  list(APPEND layers
    host/digest host/job host/privacy host/coordinator host/interop host/charset host/readers host/statistics
    host/setup host/pages host/tensorboard host/simulator
    services/common services/http services/sql services/unmasker
    services/server/store services/server/core services/server/background services/server/api services/server
    cli)
endif()

foreach(layer IN LISTS layers)
  add_subdirectory(src/${layer})
endforeach()

if(REDPOLL_TESTS)
  enable_testing()
  include(cmake/googletest.cmake)
  foreach(layer IN LISTS layers)
    if(EXISTS ${PROJECT_SOURCE_DIR}/tests/${layer}/CMakeLists.txt)
      add_subdirectory(tests/${layer})
    endif()
  endforeach()
endif()

if(REDPOLL_FUZZ OR (REDPOLL_TESTS AND REDPOLL_HOST))
  add_subdirectory(tests/fuzz)
endif()

if(REDPOLL_TESTS AND REDPOLL_HOST)
  add_subdirectory(examples/c-app)
  add_executable(masking_benchmark benchmarks/masking.cpp)
  target_link_libraries(masking_benchmark PRIVATE redpoll_algorithms)
endif()

if(REDPOLL_PYTHON)
  add_subdirectory(bindings/python)
endif()

if(REDPOLL_JNI OR EMSCRIPTEN)
  add_subdirectory(bindings/bridge)
endif()
if(REDPOLL_JNI)
  add_subdirectory(bindings/kotlin/native)
endif()
if(EMSCRIPTEN)
  add_subdirectory(bindings/js/native)
endif()
