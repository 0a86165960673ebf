redpoll_tests(lower USES runtime)
