cmake_minimum_required(VERSION 3.25)
project(RedpollExample LANGUAGES C)

if(NOT TARGET redpoll::redpoll)
  find_package(redpoll CONFIG REQUIRED)
endif()
find_package(CURL 7.85 REQUIRED)

add_executable(c-app main.c curl_transport.c)
set_target_properties(c-app PROPERTIES C_STANDARD 99)
target_link_libraries(c-app PRIVATE redpoll::redpoll CURL::libcurl)

add_executable(c-predict predict.c curl_transport.c)
set_target_properties(c-predict PROPERTIES C_STANDARD 99)
target_link_libraries(c-predict PRIVATE redpoll::redpoll CURL::libcurl)
