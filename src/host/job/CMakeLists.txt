find_path(TOML_HEADERS toml++/toml.h REQUIRED)

redpoll_layer(job USES components digest)
target_include_directories(redpoll_job SYSTEM PRIVATE ${TOML_HEADERS})
