find_package(Threads REQUIRED)
find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
find_library(SODIUM_LIBRARY sodium REQUIRED)

redpoll_layer(simulator USES federation)
target_include_directories(redpoll_simulator SYSTEM PRIVATE ${SODIUM_INCLUDE_DIR})
target_link_libraries(redpoll_simulator PRIVATE Threads::Threads ${SODIUM_LIBRARY})
