redpoll_layer(setup USES coordinator readers statistics)
