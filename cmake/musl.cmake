# A toolchain for x86-64 Linux with musl, as Alpine is, with clang and the sysroot that scripts/musl-sysroot makes.
# Tests run as they are, under the loader of Debian's musl.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
cmake_path(SET CMAKE_SYSROOT NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.cache/musl)
set(CMAKE_C_COMPILER clang-16)
set(CMAKE_CXX_COMPILER clang++-16)
foreach(language ASM C CXX)
  set(CMAKE_${language}_COMPILER_TARGET x86_64-linux-musl)
endforeach()
# clang would take the headers of the libc++ that is installed beside it, which is for glibc.
set(CMAKE_CXX_FLAGS_INIT "-stdlib++-isystem ${CMAKE_SYSROOT}/usr/include/c++/v1")
foreach(kind EXE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-fuse-ld=lld-16 -stdlib=libc++ --rtlib=compiler-rt --unwindlib=none -L${CMAKE_SYSROOT}/usr/lib")
endforeach()
