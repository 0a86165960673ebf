redpoll_tests(datasets)
find_package(ZLIB REQUIRED)
target_link_libraries(datasets_tests PRIVATE ZLIB::ZLIB)
