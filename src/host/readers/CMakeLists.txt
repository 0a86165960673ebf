find_package(ZLIB REQUIRED)
find_package(PNG 1.6.32 REQUIRED)
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
find_path(TURBOJPEG_INCLUDE_DIR turbojpeg.h REQUIRED)
find_library(TURBOJPEG_LIBRARY turbojpeg REQUIRED)

redpoll_layer(readers USES job interop charset)
target_include_directories(redpoll_readers SYSTEM PRIVATE ${EXIF_INCLUDE_DIR} ${TURBOJPEG_INCLUDE_DIR})
target_link_libraries(redpoll_readers PRIVATE ZLIB::ZLIB PNG::PNG simdjson::simdjson
                                               ${EXIF_LIBRARY} ${TURBOJPEG_LIBRARY})
