redpoll_tests(archives)
target_include_directories(archives_tests SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(archives_tests PRIVATE ${LIBZIP_LIBRARY})
target_compile_definitions(archives_tests PRIVATE
  FLARE_XOR_PTE="${PROJECT_SOURCE_DIR}/tests/formats/data/flare_xor.pte"
  ARCHIVES_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data/")
