find_package(FastFloat REQUIRED)
find_package(OpenSSL 3 REQUIRED)

redpoll_layer(server_api USES server_core pages)
target_link_libraries(redpoll_server_api PRIVATE FastFloat::fast_float OpenSSL::Crypto simdjson::simdjson)
