redpoll_layer(archives USES formats)
