# simdjson::simdjson: the system's, or one built from REDPOLL_SIMDJSON_SOURCE. It is the only compiled C++ library that
# Redpoll links, and so the only one that must be built with the same standard library.

if(NOT REDPOLL_SIMDJSON_SOURCE)
  find_package(simdjson REQUIRED)
  return()
endif()

add_library(simdjson STATIC ${REDPOLL_SIMDJSON_SOURCE}/src/simdjson.cpp)
target_include_directories(simdjson SYSTEM PUBLIC ${REDPOLL_SIMDJSON_SOURCE}/include PRIVATE ${REDPOLL_SIMDJSON_SOURCE}/src)
target_compile_options(simdjson PRIVATE -w)
add_library(simdjson::simdjson ALIAS simdjson)
