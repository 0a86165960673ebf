redpoll_tests(formats)
# data/flare_xor.pte is FLARE's XOR network at batch 1, from its `export_model` with ExecuTorch 1.6.
target_compile_definitions(formats_tests PRIVATE DATA_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/data")
