# REDPOLL_SMALL: the device library at the least size that does not slow a training step.

# What loops over values. The rest runs once for a model, a shape, a message or a batch, or only hands large
# pieces of work to the vector loops. In these files, such functions are marked [[gnu::cold]].
set(redpoll_hot_sources
  "^engine/kernels/(context|products/gemm|reductions/normalizer|conv/gather)\\."
  "^engine/kernels/elementwise/(chain|indexing|integers)\\."
  "^device/data/(batches|dataset|fit_values|scaling)\\."
  "^device/update/(accumulator|clipping|masking|sparse_rows)\\."
  "^base/(dtype|random|strides)\\."
  "^device/formats/crc32\\.")

if(REDPOLL_SMALL AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Only a function that an exception can pass through gets a table for unwinding.
  add_compile_options(-fno-asynchronous-unwind-tables -fno-unwind-tables)
  add_link_options(-fno-asynchronous-unwind-tables -fno-unwind-tables)
endif()

# Sets this folder's target, which is built from the given sources, to be small.
function(redpoll_make_small target)
  target_compile_options(${target} PRIVATE -fno-rtti -ffunction-sections -fdata-sections)
  if(EMSCRIPTEN)
    # Not given to the link, which would build the system's libraries again for it.
    set(cold_flags -Oz -flto)
    set(hot_flags -Os)
  else()
    set(cold_flags -Os)
    set(hot_flags -O2)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # These save another 4% of the cold code.
    list(APPEND cold_flags -fomit-frame-pointer -fno-schedule-insns)
    # -Os takes a call for cheaper than it is, such as one that measures a literal for a string_view.
    list(APPEND cold_flags -fno-declone-ctor-dtor --param=max-inline-insns-size=1)
    # It also takes a function's own entry, exit and tables for unwinding for cheaper than they are.
    list(APPEND cold_flags --param=uninlined-function-insns=8)
    foreach(pass caller-saves gcse guess-branch-probability move-loop-invariants partial-inlining schedule-insns2 shrink-wrap)
      list(APPEND cold_flags -fno-${pass})
      list(APPEND hot_flags -f${pass})
    endforeach()
    # With clang this needs a linker that may not be there.
    set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  endif()
  target_compile_options(${target} PRIVATE ${cold_flags})
  list(JOIN redpoll_hot_sources "|" hot)
  foreach(source IN LISTS ARGN)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${source})
    if(name MATCHES "${hot}")
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS ${hot_flags})
    endif()
  endforeach()
endfunction()
