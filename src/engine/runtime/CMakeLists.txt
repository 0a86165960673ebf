redpoll_layer(runtime USES program lower compile kernels)
