redpoll_tests(server)
find_package(SQLite3 REQUIRED)
target_link_libraries(server_tests PRIVATE SQLite::SQLite3)
