redpoll_tests(formats USES interop)
# data/flare_xor.pte is FLARE's XOR network at batch 1, from its `export_model` with ExecuTorch 1.6.
# data/executorch_0_6_* are Linear(3, 2) and Tanh, exported by ExecuTorch 0.6.0 with PyTorch 2.7.1, with the
# weights inside the program and outside it.
if(TARGET formats_tests)
  target_compile_definitions(formats_tests PRIVATE DATA_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/data")
endif()
