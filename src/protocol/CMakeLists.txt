redpoll_layer(protocol USES formats data update)

# Headers only, found by path so that a cross build can use the host's.
find_path(FAST_FLOAT_HEADERS fast_float/fast_float.h REQUIRED NO_CMAKE_FIND_ROOT_PATH)
target_include_directories(redpoll_protocol SYSTEM PRIVATE ${FAST_FLOAT_HEADERS})
