redpoll_layer(lower USES graph model)
