find_package(tomlplusplus REQUIRED)

redpoll_layer(federation USES device datasets archives)
target_link_libraries(redpoll_federation PRIVATE tomlplusplus::tomlplusplus)
