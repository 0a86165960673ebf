redpoll_tests(server_core USES server_api server_background)
target_compile_definitions(server_core_tests PRIVATE REDPOLL_POSTGRES_SCRIPT="${PROJECT_SOURCE_DIR}/tests/support/postgres")
