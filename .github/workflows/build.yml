# Tests Redpoll, and builds what it ships, on hosted runners. It has been linted, and has not been run.
name: Build

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 120
    steps:
      # Without git, the checkout would be no clone.
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global safe.directory "$PWD" && scripts/test all

  conda-forge:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/conda-forge test

  swift:
    runs-on: ubuntu-24.04
    container: debian:13
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: scripts/demo && scripts/swift --build build --no-server

  wheel:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: scripts/wheel
      - uses: actions/upload-artifact@v4
        with: { name: wheels, path: dist/*.whl }

  # Phones have no packages of libsodium, utf8proc and PCRE2, so their builds take Debian's sources.
  sources:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - uses: actions/checkout@v4
      - shell: bash
        run: |
          apt-get update
          source scripts/common.sh
          fetch_device_sources
          tar -cf sources.tar build-sodium build-utf8proc build-pcre2
      - uses: actions/upload-artifact@v4
        with: { name: sources, path: sources.tar }

  android:
    needs: sources
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: sources }
      - uses: actions/setup-java@v4
        with: { distribution: temurin, java-version: 17 }
      - uses: gradle/actions/setup-gradle@v4
        with: { gradle-version: 9.1.0 }
      - name: Build the library, from a project that only includes it
        run: |
          tar -xf sources.tar
          source scripts/common.sh
          install_packages "${main_packages[@]}"
          mkdir build-android
          cat >build-android/settings.gradle.kts <<'END'
          pluginManagement {
              repositories { google(); mavenCentral() }
              plugins { id("com.android.library") version "9.0.0" }
          }
          dependencyResolutionManagement { repositories { google(); mavenCentral() } }
          include(":redpoll")
          project(":redpoll").projectDir = file("../bindings/kotlin/android")
          END
          gradle --project-dir build-android :redpoll:assembleRelease "-Predpoll.sodium=$PWD/build-sodium" \
            "-Predpoll.utf8proc=$PWD/build-utf8proc" "-Predpoll.pcre2=$PWD/build-pcre2"
      - uses: actions/upload-artifact@v4
        with: { name: android, path: bindings/kotlin/android/build/outputs/aar/*.aar }

  xcframework:
    needs: sources
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: sources }
      - run: |
          tar -xf sources.tar
          brew install cmake ninja flatbuffers highway nlohmann-json fast_float
          scripts/xcframework
          swift test --package-path bindings/swift
          ditto -c -k --keepParent bindings/swift/CRedpoll.xcframework CRedpoll.xcframework.zip
      - uses: actions/upload-artifact@v4
        with: { name: xcframework, path: CRedpoll.xcframework.zip }
