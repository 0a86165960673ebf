redpoll_layer(task USES algorithms)
# At -O2, g++ 12 vectorises no loop of unknown length.
target_compile_options(redpoll_task PRIVATE -ftree-vectorize)
