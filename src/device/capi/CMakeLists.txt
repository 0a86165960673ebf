redpoll_layer(capi USES runner)
target_include_directories(redpoll_capi PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(redpoll_capi PRIVATE REDPOLL_VERSION="${PROJECT_VERSION}")

# The libraries are made with ELF's tools. Elsewhere, link redpoll_capi.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND NOT EMSCRIPTEN AND NOT ANDROID)
  include(${PROJECT_SOURCE_DIR}/cmake/libraries.cmake)
endif()
