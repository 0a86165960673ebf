redpoll_tests(server_api)
