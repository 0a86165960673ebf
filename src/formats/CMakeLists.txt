redpoll_layer(formats USES program)
