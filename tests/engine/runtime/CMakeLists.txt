redpoll_tests(runtime)
