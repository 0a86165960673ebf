redpoll_layer(server USES server_api server_background)
