redpoll_layer(lower USES graph program)
