# Everything that builds Redpoll, from conda-forge: for macOS, for a machine without root, and to try the newest
# compilers and libraries. scripts/conda-forge uses it; see docs/platforms.md.
name: redpoll
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake
  - ninja
  - pkg-config
  - python>=3.11
  - numpy
  - pip
  - gtest
  - cli11
  - fast_float
  - flatbuffers
  - libboost-headers
  - libcurl
  - libexif
  - libhwy
  - libiconv
  - libjpeg-turbo
  - libpng
  - libpq
  - libsodium
  - libsqlite
  - libutf8proc
  - libzip
  - nlohmann_json
  - openssl
  - pcre2
  - rapidjson
  - simdjson
  - tomlplusplus
  - zlib
