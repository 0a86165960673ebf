redpoll_layer(protocol USES formats data update)
