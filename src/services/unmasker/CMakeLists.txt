redpoll_layer(unmasker USES http sql privacy protocol)
