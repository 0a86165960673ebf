redpoll_tests(privacy USES coordinator)
