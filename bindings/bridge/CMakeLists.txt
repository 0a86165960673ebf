add_library(redpoll_bridge OBJECT bridge.cpp calls.cpp examples.cpp)
target_include_directories(redpoll_bridge PUBLIC ${PROJECT_SOURCE_DIR}/bindings ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(redpoll_bridge PUBLIC redpoll_capi)
