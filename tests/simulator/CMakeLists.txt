redpoll_tests(simulator)
