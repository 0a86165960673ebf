redpoll_layer(program USES base)
