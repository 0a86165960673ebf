find_package(ZLIB REQUIRED)
find_package(simdjson REQUIRED)
find_path(SPNG_INCLUDE_DIR spng.h REQUIRED)
find_library(SPNG_LIBRARY spng REQUIRED)
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
find_path(TURBOJPEG_INCLUDE_DIR turbojpeg.h REQUIRED)
find_library(TURBOJPEG_LIBRARY turbojpeg REQUIRED)

redpoll_layer(readers USES job interop charset)
target_include_directories(redpoll_readers SYSTEM PRIVATE ${EXIF_INCLUDE_DIR} ${SPNG_INCLUDE_DIR} ${TURBOJPEG_INCLUDE_DIR})
target_link_libraries(redpoll_readers PRIVATE ZLIB::ZLIB simdjson::simdjson
                                               ${EXIF_LIBRARY} ${SPNG_LIBRARY} ${TURBOJPEG_LIBRARY})
