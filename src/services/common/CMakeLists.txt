find_package(OpenSSL 3 REQUIRED)
find_package(Threads REQUIRED)

redpoll_layer(common USES base charset)
target_link_libraries(redpoll_common PUBLIC Threads::Threads PRIVATE OpenSSL::Crypto)
