# REDPOLL_SMALL: the device library at the least size that does not slow a training step.

# What loops over values. The rest runs once for a model, a shape, a message or a batch, or only hands large
# pieces of work to the vector loops.
set(redpoll_hot_sources
  "^kernels/(chain|contraction|crew|indexing|integers|normalizer|conv/gather)\\."
  "^runtime/executable\\."
  "^data/(batches|dataset|fit_values|transforms)\\."
  "^update/(accumulator|clipping|masking)\\."
  "^base/(dtype|random|strides)\\."
  "^formats/crc32\\.")

# Sets this folder's target, which is built from the given sources, to be small.
function(redpoll_make_small target)
  target_compile_options(${target} PRIVATE -fno-rtti -ffunction-sections -fdata-sections)
  set(cold_flags -Os)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # These save another 4% of the cold code.
    list(APPEND cold_flags -fomit-frame-pointer -fno-caller-saves -fno-gcse -fno-move-loop-invariants -fno-partial-inlining)
    # With clang this needs a linker that may not be there.
    set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  endif()
  list(JOIN redpoll_hot_sources "|" hot)
  foreach(source IN LISTS ARGN)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${source})
    if(NOT name MATCHES "${hot}")
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS ${cold_flags})
    endif()
  endforeach()
endfunction()
