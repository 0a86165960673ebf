find_path(BOOST_HEADERS boost/beast/core.hpp REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

redpoll_layer(http USES common)
target_include_directories(redpoll_http SYSTEM PRIVATE ${BOOST_HEADERS})
target_link_libraries(redpoll_http PRIVATE CURL::libcurl OpenSSL::SSL)
# It turns Boost's assertions off, which must not reach the other files.
set_source_files_properties(parser.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
