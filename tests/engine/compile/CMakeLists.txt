redpoll_tests(compile USES runtime)
