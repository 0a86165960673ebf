find_package(Iconv REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/encodedstream.h REQUIRED)

redpoll_layer(charset USES base)
target_include_directories(redpoll_charset SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(redpoll_charset PRIVATE Iconv::Iconv simdjson::simdjson)
