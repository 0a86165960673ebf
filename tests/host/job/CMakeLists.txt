redpoll_tests(job)
target_compile_definitions(job_tests PRIVATE JOBS_PAGE="${PROJECT_SOURCE_DIR}/docs/jobs.md")
