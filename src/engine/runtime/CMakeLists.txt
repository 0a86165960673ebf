redpoll_layer(runtime USES model lower compile kernels)
