redpoll_tests(cli)
