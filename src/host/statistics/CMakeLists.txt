redpoll_layer(statistics USES privacy readers)
