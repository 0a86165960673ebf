# Most of a file's time goes to headers and templates that its neighbours share. So names that are local to a
# file must differ within the target. CMake leaves out a file that has options of its own.
function(redpoll_compile_in_batches target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${REDPOLL_UNITY} UNITY_BUILD_BATCH_SIZE 12)
endfunction()

# The build fails if the layer includes a header of one that it does not use, directly or through those.
function(redpoll_check_includes name)
  set(allowed ${name})
  foreach(layer IN LISTS ARGN)
    get_target_property(below redpoll_${layer} REDPOLL_ALLOWED_LAYERS)
    list(APPEND allowed ${below})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_target_properties(redpoll_${name} PROPERTIES REDPOLL_ALLOWED_LAYERS "${allowed}")
  list(JOIN allowed , allowed)
  add_custom_command(TARGET redpoll_${name} PRE_LINK VERBATIM
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} -DALLOWED=${allowed}
            -P ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
endfunction()

# redpoll_layer(NAME [USES layer...] [EXCLUDE regex]): the library redpoll_NAME, from this folder's sources.
function(redpoll_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" EXCLUDE USES)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${arg_EXCLUDE}")
  endif()
  add_library(redpoll_${name} STATIC ${sources})
  target_include_directories(redpoll_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  if(REDPOLL_SMALL)
    redpoll_make_small(redpoll_${name} ${sources})
  endif()
  redpoll_compile_in_batches(redpoll_${name})
  foreach(layer IN LISTS arg_USES)
    if(NOT TARGET redpoll_${layer})
      message(FATAL_ERROR "Layer '${name}' uses '${layer}', which does not come before it")
    endif()
    target_link_libraries(redpoll_${name} PUBLIC redpoll_${layer})
  endforeach()
  redpoll_check_includes(${name} ${arg_USES})
endfunction()

# redpoll_tests(NAME [USES layer...]): the program NAME_tests, from this folder's sources.
function(redpoll_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM arg_USES PREPEND redpoll_)
  add_executable(${name}_tests ${sources})
  redpoll_compile_in_batches(${name}_tests)
  target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Tests spend their time in the libraries, and build three times as fast unoptimised.
  target_compile_options(${name}_tests PRIVATE -O0)
  target_link_libraries(${name}_tests PRIVATE redpoll_${name} ${arg_USES} GTest::gtest_main)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST TEST_PREFIX ${name}.)
endfunction()
