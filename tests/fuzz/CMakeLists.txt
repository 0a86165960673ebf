# Each file in targets/ becomes the fuzzer fuzz_NAME. Without libFuzzer, they all go into one test.
file(GLOB target_sources CONFIGURE_DEPENDS targets/*.cpp)

add_library(fuzz_support STATIC data_files.cpp exercise.cpp model_mutation.cpp mutations.cpp zip_mutation.cpp)
redpoll_compile_in_batches(fuzz_support)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
# The layers that the targets read with.
target_link_libraries(fuzz_support PUBLIC redpoll_server redpoll_runner)

if(NOT REDPOLL_FUZZ)
  target_compile_options(fuzz_support PUBLIC -O0)
  add_executable(fuzz_tests replay_test.cpp ${target_sources})
  redpoll_compile_in_batches(fuzz_tests)
  target_compile_definitions(fuzz_tests PRIVATE TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(fuzz_tests PRIVATE fuzz_support GTest::gtest_main)
  gtest_discover_tests(fuzz_tests DISCOVERY_MODE PRE_TEST TEST_PREFIX fuzz.)
  return()
endif()

# Coverage of the mutations would guide nothing, and only slow them.
target_compile_options(fuzz_support PRIVATE -fno-sanitize=fuzzer-no-link)
# Instrumented vector loops take minutes to compile, so the fuzzers run the portable ones.
foreach(name avx512 avx2 neon)
  if(TARGET redpoll_kernels_${name})
    target_compile_options(redpoll_kernels_${name} PRIVATE -O1 -fno-sanitize=all)
  endif()
endforeach()
target_compile_options(redpoll_kernels_portable PRIVATE -O1 -fno-sanitize=fuzzer-no-link,undefined)

add_library(fuzz_entry OBJECT libfuzzer_entry.cpp)
target_link_libraries(fuzz_entry PUBLIC fuzz_support)
add_custom_target(fuzz_targets)
foreach(source IN LISTS target_sources)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_entry)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(fuzz_targets fuzz_${name})
endforeach()
