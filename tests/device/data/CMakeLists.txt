redpoll_tests(data)
