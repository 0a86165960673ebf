find_package(OpenSSL 3 REQUIRED)

redpoll_layer(server_store USES sql coordinator unmasker)
target_link_libraries(redpoll_server_store PRIVATE OpenSSL::Crypto)
