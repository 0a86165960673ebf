find_package(CLI11 REQUIRED)

redpoll_layer(cli USES runner simulator server EXCLUDE "/main\\.cpp$")
target_link_libraries(redpoll_cli PRIVATE CLI11::CLI11)
# No file here may be unoptimised: the linker would give its copies of std::string's functions to every layer.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_DEFINITIONS REDPOLL_VERSION="${PROJECT_VERSION}")

add_executable(redpoll main.cpp)
target_link_libraries(redpoll PRIVATE redpoll_cli)
set_target_properties(redpoll PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(GNUInstallDirs)
install(TARGETS redpoll COMPONENT command)
