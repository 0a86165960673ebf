redpoll_layer(model USES base)
