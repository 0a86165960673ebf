redpoll_tests(server_store)
find_package(SQLite3 REQUIRED)
target_link_libraries(server_store_tests PRIVATE SQLite::SQLite3)
target_compile_definitions(server_store_tests PRIVATE REDPOLL_POSTGRES_SCRIPT="${PROJECT_SOURCE_DIR}/tests/support/postgres")
