redpoll_tests(runner)
