# redpoll.mjs and redpoll.wasm in `folder`, with any further objects linked first.
function(redpoll_browser_module target folder)
  add_executable(${target} module.cpp smaller_sodium.cpp ${ARGN})
  target_link_libraries(${target} PRIVATE redpoll_bridge)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME redpoll SUFFIX .mjs RUNTIME_OUTPUT_DIRECTORY ${folder}
                                             LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/host.js)
  target_link_options(${target} PRIVATE
    -Wno-version-check --no-entry --js-library=${CMAKE_CURRENT_SOURCE_DIR}/host.js -sEXPORT_ES6 -sENVIRONMENT=worker -sFILESYSTEM=0
    -sDYNAMIC_EXECUTION=0 -sALLOW_MEMORY_GROWTH -sSTACK_SIZE=2MB -sEXPORTED_RUNTIME_METHODS=HEAPU8
    -sEXPORTED_FUNCTIONS=_handle_create,_handle_call,_malloc,_free)
  foreach(function crypto_scalarmult_curve25519_base ge25519_scalarmult_base _crypto_pwhash_argon2_pick_best_implementation)
    target_link_options(${target} PRIVATE LINKER:--wrap=${function})
  endforeach()
endfunction()

redpoll_browser_module(redpoll_wasm ${PROJECT_BINARY_DIR})
if(REDPOLL_TOKENIZER)
  redpoll_browser_module(redpoll_wasm_without_tokenizer ${PROJECT_BINARY_DIR}/without-tokenizer
                         $<TARGET_OBJECTS:redpoll_absent_tokenizer>)
endif()
