redpoll_layer(server_background USES server_core)
target_include_directories(redpoll_server_background SYSTEM PRIVATE ${BOOST_HEADERS})
