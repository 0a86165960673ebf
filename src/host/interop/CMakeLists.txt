# Debian's CMake package for libzip fails unless its three command-line tools are installed too.
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)

redpoll_layer(interop USES formats data lower compile)
target_include_directories(redpoll_interop SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(redpoll_interop PRIVATE ${LIBZIP_LIBRARY})
