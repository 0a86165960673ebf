redpoll_tests(model)
