redpoll_tests(readers)
find_package(ZLIB REQUIRED)
target_link_libraries(readers_tests PRIVATE ZLIB::ZLIB ${TURBOJPEG_LIBRARY})
target_include_directories(readers_tests SYSTEM PRIVATE ${TURBOJPEG_INCLUDE_DIR})
