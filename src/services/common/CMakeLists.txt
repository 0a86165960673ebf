find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(Threads REQUIRED)

redpoll_layer(common USES base charset digest)
target_link_libraries(redpoll_common PUBLIC Threads::Threads PRIVATE CURL::libcurl OpenSSL::Crypto)
