find_package(Threads REQUIRED)

redpoll_layer(simulator USES federation web)
target_include_directories(redpoll_simulator SYSTEM PRIVATE ${SODIUM_INCLUDE_DIR})
target_link_libraries(redpoll_simulator PRIVATE Threads::Threads ${SODIUM_LIBRARY})
