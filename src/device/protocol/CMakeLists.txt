redpoll_layer(protocol USES formats algorithms)
