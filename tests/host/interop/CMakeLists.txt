redpoll_tests(interop)
target_include_directories(interop_tests SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(interop_tests PRIVATE ${LIBZIP_LIBRARY})
target_compile_definitions(interop_tests PRIVATE
  FLARE_XOR_PTE="${PROJECT_SOURCE_DIR}/tests/device/formats/data/flare_xor.pte"
  ARCHIVES_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data/")
