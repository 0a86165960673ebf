find_package(Threads REQUIRED)

redpoll_layer(simulator USES coordinator setup pages tensorboard)
target_link_libraries(redpoll_simulator PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
