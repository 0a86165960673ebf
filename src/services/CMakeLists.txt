find_package(Boost 1.81 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(FastFloat REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PostgreSQL 14 REQUIRED)
find_package(SQLite3 3.35 REQUIRED)
find_package(simdjson REQUIRED)
find_package(Threads REQUIRED)

redpoll_layer(server USES coordinator setup protocol pages)
target_link_libraries(redpoll_server PRIVATE Boost::headers OpenSSL::SSL SQLite::SQLite3 simdjson::simdjson
                                             Threads::Threads FastFloat::fast_float CURL::libcurl
                                             PostgreSQL::PostgreSQL)
# It configures Boost for itself.
set_source_files_properties(http/parser.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
