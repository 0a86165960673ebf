redpoll_layer(setup USES readers)
