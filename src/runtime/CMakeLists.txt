redpoll_layer(runtime USES program)
