redpoll_layer(update USES model)
redpoll_use_sodium(redpoll_update)
# At -O2, g++ 12 vectorises no loop of unknown length.
target_compile_options(redpoll_update PRIVATE -ftree-vectorize)
