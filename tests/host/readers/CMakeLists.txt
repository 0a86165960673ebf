redpoll_tests(datasets)
find_package(ZLIB REQUIRED)
target_link_libraries(datasets_tests PRIVATE ZLIB::ZLIB ${TURBOJPEG_LIBRARY})
target_include_directories(datasets_tests SYSTEM PRIVATE ${TURBOJPEG_INCLUDE_DIR})
