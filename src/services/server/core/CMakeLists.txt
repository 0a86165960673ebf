redpoll_layer(server_core USES server_store http setup)
