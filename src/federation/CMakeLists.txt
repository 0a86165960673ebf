find_package(tomlplusplus REQUIRED)
find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
find_library(SODIUM_LIBRARY sodium REQUIRED)

redpoll_layer(federation USES device datasets archives)
target_include_directories(redpoll_federation SYSTEM PRIVATE ${SODIUM_INCLUDE_DIR})
target_link_libraries(redpoll_federation PRIVATE tomlplusplus::tomlplusplus ${SODIUM_LIBRARY})
