redpoll_tests(protocol)
