redpoll_tests(program)
