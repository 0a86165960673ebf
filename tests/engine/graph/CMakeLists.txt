redpoll_tests(graph USES runtime)
