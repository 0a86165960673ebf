redpoll_tests(coordinator)
