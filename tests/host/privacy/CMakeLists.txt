redpoll_tests(privacy)
