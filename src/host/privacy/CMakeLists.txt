redpoll_layer(privacy USES job)
