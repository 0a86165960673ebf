redpoll_tests(device)
