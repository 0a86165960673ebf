redpoll_layer(formats USES runtime)

# Headers only, found by path so that a cross build can use the host's.
find_program(FLATC flatc REQUIRED)
find_path(FLATBUFFERS_HEADERS flatbuffers/flatbuffers.h REQUIRED NO_CMAKE_FIND_ROOT_PATH)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
foreach(schema redpoll/redpoll.fbs pte/pte.fbs pte/ptd.fbs pte/bpte.fbs)
  cmake_path(GET schema STEM name)
  add_custom_command(
    OUTPUT ${generated}/${name}_generated.h
    COMMAND ${FLATC} --cpp --cpp-std c++17 --gen-object-api -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/${schema}
    DEPENDS ${schema}
    VERBATIM)
  list(APPEND generated_headers ${generated}/${name}_generated.h)
endforeach()
add_custom_target(redpoll_schemas DEPENDS ${generated_headers})
add_dependencies(redpoll_formats redpoll_schemas)
target_include_directories(redpoll_formats SYSTEM PUBLIC ${generated} ${FLATBUFFERS_HEADERS})
