redpoll_tests(update)
