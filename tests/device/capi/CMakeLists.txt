redpoll_tests(capi USES interop)

# The libraries as they ship. These run for other processors too.
add_executable(capi_lenet lenet.c)
set_target_properties(capi_lenet PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(capi_lenet PRIVATE -pedantic)
target_link_libraries(capi_lenet PRIVATE redpoll::redpoll)
add_test(NAME library.TrainsLeNet COMMAND capi_lenet)

add_executable(capi_predict predict.c)
target_link_libraries(capi_predict PRIVATE redpoll::redpoll)
add_executable(capi_texts texts.c)
target_link_libraries(capi_texts PRIVATE redpoll::redpoll)

set(check ${CMAKE_CURRENT_SOURCE_DIR}/check_library.sh)
if(WIN32)
  add_test(NAME library.ExportsOnlyTheInterface COMMAND ${check} exports ${CMAKE_OBJDUMP} $<TARGET_FILE:redpoll_shared>)
else()
  add_test(NAME library.ExportsOnlyTheInterface COMMAND ${check} exports ${CMAKE_NM} $<TARGET_FILE:redpoll_shared>)
endif()
if(TARGET redpoll_static)
  add_test(NAME archive.ExportsOnlyTheInterface COMMAND ${check} exports ${CMAKE_NM} $<TARGET_FILE:redpoll_static>)
endif()

# For the builds that stand in for other platforms: the tests of what depends on the system, on its C and C++
# libraries, or on the width of a word, and a device that does a task. One program, since an emulator is slow to start.
if(NOT REDPOLL_HOST AND NOT REDPOLL_SMALL)
  set(portable
    base/platform_test.cpp base/server_url_test.cpp device/update/exact_sum_test.cpp device/update/upload_test.cpp
    device/update/mask_stream_test.cpp device/data/cells_test.cpp device/data/times_test.cpp device/runner/folders_test.cpp
    device/capi/fake_server.cpp device/capi/phone.cpp device/capi/runner_test.cpp device/capi/store_test.cpp)
  list(TRANSFORM portable PREPEND ${PROJECT_SOURCE_DIR}/tests/)
  add_executable(portable_tests ${portable})
  redpoll_compile_in_batches(portable_tests)
  target_include_directories(portable_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(portable_tests PRIVATE redpoll_capi GTest::gtest_main)
  add_test(NAME library.PassesThePortableTests COMMAND portable_tests)
endif()

if(CMAKE_CXX_COMPILER_TARGET MATCHES "-musl$")
  add_test(NAME library.LinksMuslAndNotGlibc
           COMMAND ${check} musl ${CMAKE_READELF} $<TARGET_FILE:redpoll_shared> $<TARGET_FILE:capi_lenet>)
  if(TARGET portable_tests)
    target_sources(portable_tests PRIVATE small_stack_test.cpp)
  endif()
endif()

# These two also join a served job, with the command and the .venv that scripts/test makes.
if(CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(armv7-a|AMD64)$" AND NOT ANDROID)
  add_executable(capi_piped_device piped_device.c)
  target_link_libraries(capi_piped_device PRIVATE redpoll::redpoll)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/piped-device.command
       CONTENT "${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:capi_piped_device>")
  add_test(NAME library.JoinsAMaskedJob WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest --quiet tests/fleet/test_stand_in.py)
  set_tests_properties(library.JoinsAMaskedJob PROPERTIES ENVIRONMENT REDPOLL_STAND_IN=${PROJECT_BINARY_DIR})
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "armv7-a")
  add_test(NAME library.NamesWhatTheProcessorLacks COMMAND capi_lenet)
  set_tests_properties(library.NamesWhatTheProcessorLacks PROPERTIES
    ENVIRONMENT QEMU_CPU=cortex-r5f PASS_REGULAR_EXPRESSION "this processor lacks NEON")
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set_tests_properties(library.TrainsLeNet PROPERTIES ENVIRONMENT REDPOLL_ISA=neon)
  if(REDPOLL_SMALL)
    set(measured redpoll_shared)
    if(REDPOLL_TOKENIZER)
      add_test(NAME library.FitsAPhoneWithTheTokenizer
               COMMAND ${check} size ${CMAKE_STRIP} $<TARGET_FILE:redpoll_shared> 2200000)
      set(measured redpoll_without_tokenizer)
      redpoll_link_without_tokenizer(${measured})
      add_dependencies(capi_lenet ${measured})
    endif()
    add_test(NAME library.FitsAPhone COMMAND ${check} size ${CMAKE_STRIP} $<TARGET_FILE:${measured}> 2000000)
  endif()
endif()
