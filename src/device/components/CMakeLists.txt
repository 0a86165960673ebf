redpoll_layer(components USES task protocol)
# At -O2, g++ 12 vectorises no loop of unknown length.
target_compile_options(redpoll_components PRIVATE -ftree-vectorize)
