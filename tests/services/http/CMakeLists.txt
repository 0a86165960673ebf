redpoll_tests(http)
