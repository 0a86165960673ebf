redpoll_layer(compile USES graph)
