redpoll_tests(federation)
target_compile_definitions(federation_tests PRIVATE JOBS_PAGE="${PROJECT_SOURCE_DIR}/docs/jobs.md")
