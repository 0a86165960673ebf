redpoll_layer(base)
