# The bundle is committed, so that a build needs no Node. scripts/lint checks that it matches its sources.
foreach(name page.js page.css)
  set(source ${PROJECT_SOURCE_DIR}/web/bundle/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} content)
  file(CONFIGURE OUTPUT ${name}.inc @ONLY CONTENT "R\"bundle(@content@)bundle\"")
endforeach()

redpoll_layer(pages)
target_include_directories(redpoll_pages PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(redpoll_pages PRIVATE -Wno-overlength-strings)
