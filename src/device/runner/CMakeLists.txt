redpoll_layer(runner USES components)
# At -O2, g++ 12 vectorises no loop of unknown length.
target_compile_options(redpoll_runner PRIVATE -ftree-vectorize)
