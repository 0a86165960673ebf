find_package(ZLIB REQUIRED)
find_package(FastFloat REQUIRED)

redpoll_layer(datasets USES data)
target_link_libraries(redpoll_datasets PRIVATE ZLIB::ZLIB FastFloat::fast_float)
