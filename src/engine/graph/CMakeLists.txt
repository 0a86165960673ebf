redpoll_layer(graph USES base)
