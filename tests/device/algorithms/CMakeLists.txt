redpoll_tests(algorithms)
