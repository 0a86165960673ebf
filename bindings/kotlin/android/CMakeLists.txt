cmake_minimum_required(VERSION 3.25)
project(RedpollAndroid LANGUAGES C CXX)

set(REDPOLL_HOST OFF)
set(REDPOLL_SMALL ON)
set(REDPOLL_JNI ON)
add_subdirectory(../../.. redpoll)
