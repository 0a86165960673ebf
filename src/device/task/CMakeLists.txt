redpoll_layer(device USES data update protocol)
# At -O2, g++ 12 vectorises no loop of unknown length.
target_compile_options(redpoll_device PRIVATE -ftree-vectorize)
