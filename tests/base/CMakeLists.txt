redpoll_tests(base)
