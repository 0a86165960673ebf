add_executable(redpoll_wasm module.cpp)
target_link_libraries(redpoll_wasm PRIVATE redpoll_bridge)
set_target_properties(redpoll_wasm PROPERTIES OUTPUT_NAME redpoll SUFFIX .mjs RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                              LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/host.js)
target_link_options(redpoll_wasm PRIVATE
  -Wno-version-check --no-entry --js-library=${CMAKE_CURRENT_SOURCE_DIR}/host.js -sEXPORT_ES6 -sENVIRONMENT=worker -sFILESYSTEM=0
  -sDYNAMIC_EXECUTION=0 -sALLOW_MEMORY_GROWTH -sSTACK_SIZE=2MB -sEXPORTED_RUNTIME_METHODS=HEAPU8
  -sEXPORTED_FUNCTIONS=_handle_create,_handle_call,_malloc,_free)
