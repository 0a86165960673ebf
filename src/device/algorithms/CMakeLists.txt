redpoll_layer(algorithms USES data update)
# At -O2, g++ 12 vectorises no loop of unknown length.
target_compile_options(redpoll_algorithms PRIVATE -ftree-vectorize)
