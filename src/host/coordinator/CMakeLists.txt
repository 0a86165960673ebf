redpoll_layer(coordinator USES privacy)
