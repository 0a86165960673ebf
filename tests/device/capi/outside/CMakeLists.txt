# Someone else's project in plain C, which uses the installed package both ways.
cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES C)

find_package(redpoll 0.1 CONFIG REQUIRED)
add_compile_options(-std=c99 -pedantic -Wall -Wextra -Werror)

add_executable(shared ../lenet.c)
target_link_libraries(shared PRIVATE redpoll::redpoll)
add_executable(static ../lenet.c)
target_link_libraries(static PRIVATE redpoll::static)
