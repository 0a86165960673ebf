redpoll_tests(algorithms USES task)
