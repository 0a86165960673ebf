find_package(PostgreSQL 14 REQUIRED)
find_package(SQLite3 3.35 REQUIRED)

redpoll_layer(sql USES common)
target_link_libraries(redpoll_sql PRIVATE PostgreSQL::PostgreSQL SQLite::SQLite3 simdjson::simdjson)
