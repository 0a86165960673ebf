redpoll_tests(archives)
target_compile_definitions(archives_tests PRIVATE FLARE_XOR_PTE="${PROJECT_SOURCE_DIR}/tests/formats/data/flare_xor.pte")
