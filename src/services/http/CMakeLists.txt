find_package(Boost 1.81 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

redpoll_layer(http USES common)
target_link_libraries(redpoll_http PRIVATE Boost::headers CURL::libcurl OpenSSL::SSL)
# It configures Boost for itself.
set_source_files_properties(parser.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
