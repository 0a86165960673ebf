redpoll_layer(data USES runtime)
# At -O2, g++ 12 vectorises no loop of unknown length.
target_compile_options(redpoll_data PRIVATE -ftree-vectorize)
