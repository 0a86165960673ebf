# The extension redpoll._core.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
# It has the stable ABI only in a wheel that asks for that, as the one for Python 3.12 and later does.
nanobind_add_module(redpoll_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
redpoll_compile_in_batches(redpoll_python)
set_target_properties(redpoll_python PROPERTIES OUTPUT_NAME _core)
target_compile_definitions(redpoll_python PRIVATE REDPOLL_VERSION="${PROJECT_VERSION}")
target_link_libraries(redpoll_python PRIVATE redpoll_cli)
# Our warnings are not nanobind's concern.
get_target_property(linked redpoll_python LINK_LIBRARIES)
list(FILTER linked INCLUDE REGEX "^nanobind")
target_compile_options(${linked} PRIVATE -w)

install(TARGETS redpoll_python LIBRARY DESTINATION redpoll COMPONENT python EXCLUDE_FROM_ALL)
