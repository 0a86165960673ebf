redpoll_layer(base)

# Headers only, found by path so that a cross build can use the host's.
find_path(JSON_HEADERS nlohmann/json.hpp REQUIRED NO_CMAKE_FIND_ROOT_PATH)
target_include_directories(redpoll_base SYSTEM PRIVATE ${JSON_HEADERS})
set_source_files_properties(json.cpp PROPERTIES COMPILE_DEFINITIONS JSON_NO_IO)
