redpoll_tests(kernels)
