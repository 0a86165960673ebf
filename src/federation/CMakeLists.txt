find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)

redpoll_layer(federation USES device datasets archives)
target_link_libraries(redpoll_federation PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
