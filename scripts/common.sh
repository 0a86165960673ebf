# What the scripts share. Source it; do not run it.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv
# The peers are installed without bytecode. Unless Python may cache it, every process compiles PyTorch anew.
unset PYTHONDONTWRITEBYTECODE

# Debian packages, each with what shows that it is there: a command, a header, or a file by its full path.
# "A|B" stands for the first of those that this release has. The compiler comes first, since it looks for the headers.
main_packages=(
  g++:c++
  cmake:cmake
  ninja-build:ninja
  flatbuffers-compiler:flatc
  libflatbuffers-dev:flatbuffers/flatbuffers.h
  libhwy-dev:hwy/highway.h
  nlohmann-json3-dev:nlohmann/json.hpp
  libcli11-dev:CLI/CLI.hpp
  libtomlplusplus-dev:toml++/toml.h
  libfast-float-dev:fast_float/fast_float.h
  libsodium-dev:sodium.h
  libutf8proc-dev:utf8proc.h
  libpcre2-dev:pcre2.h
  zlib1g-dev:zlib.h
  libzip-dev:zip.h
  libexif-dev:libexif/exif-data.h
  libpng-dev:png.h
  libturbojpeg0-dev:turbojpeg.h
  "libboost1.81-dev|libboost-dev:boost/url.hpp" # a header that came with 1.81
  libssl-dev:openssl/ssl.h
  libsqlite3-dev:sqlite3.h
  libpq-dev:postgresql/libpq-fe.h
  libsimdjson-dev:simdjson.h
  rapidjson-dev:rapidjson/encodedstream.h
  libcurl4-openssl-dev:curl/curl.h
  "dataset-fashion-mnist:${REDPOLL_FASHION_MNIST:-/usr/share/datasets/fashion-mnist}"
)

say() { printf '== %s\n' "$*" >&2; }

fail() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
show_usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0"
  exit 0
}

is_present() {
  case $1 in
    /*) [[ -e $1 ]] ;;
    *.h | *.hpp) printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | c++ -E -x c++ - &>/dev/null ;;
    *.so) [[ $(c++ -print-file-name="$1" 2>/dev/null) == /* ]] ;;
    python3-*) python3 -c "${python_probes[$1]}" &>/dev/null ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

# Debian splits these off from Python, and whichever python3 comes first on the PATH must have them.
declare -A python_probes=(
  [python3-venv]='import ensurepip'
  [python3-dev]='import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
)

is_installed() { [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# available PACKAGE...: prints them, with "A|B" as A if apt has that, and else as B.
available() {
  local package chosen=()
  for package; do
    [[ $package != *"|"* || -n $(apt-cache madison "${package%%|*}") ]] || package=${package#*|}
    chosen+=("${package%%|*}")
  done
  echo "${chosen[*]}"
}

# install_packages PACKAGE:SIGN...: installs those whose sign is absent, or says what to install.
install_packages() {
  local entry missing=() as_root=()
  for entry; do
    is_present "${entry#*:}" || is_installed "${entry%%:*}" || missing+=("${entry%%:*}")
  done
  ((${#missing[@]})) || return 0

  command -v apt-get >/dev/null ||
    fail "there is no apt-get here; run scripts/conda-forge, or install your system's equivalents of these Debian packages: ${missing[*]}"
  if ((EUID != 0)); then
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive)
    "${as_root[@]}" true 2>/dev/null ||
      fail "packages are missing, and only root can install them: apt-get install $(available "${missing[@]}")"
  fi
  # One broken source fails the update, and the others may still have all that we need.
  "${as_root[@]}" apt-get update -qq || true
  read -ra missing < <(available "${missing[@]}")
  say "Installing ${missing[*]}"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null || fail "apt-get could not install: ${missing[*]}"
}

# unless_unchanged STAMP PATH... -- COMMAND...: runs the command, unless it last succeeded on files and folders of
# the same content. The file STAMP keeps their hash.
unless_unchanged() {
  local stamp=$1 paths=() hash
  shift
  while [[ $1 != -- ]]; do paths+=("$1") && shift; done
  shift
  hash=$(find "${paths[@]}" \( -name node_modules -o -name dist -o -name target \) -prune -o -type f -exec sha256sum {} + |
    sort | sha256sum) || return
  [[ ! -f $stamp || $(<"$stamp") != "$hash" ]] || return 0
  rm -f "$stamp" && "$@" && mkdir -p "${stamp%/*}" && echo "$hash" >"$stamp"
}

# build PRESET: configures and builds one of CMakePresets.json's presets.
build() (
  cd "$root" &&
    cmake --preset "$1" --log-level=WARNING >/dev/null &&
    cmake --build --preset "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
)

# download_source PACKAGE: puts Debian's source package into the current folder. apt checks its signature, with lists
# of its own, so this needs no root and changes nothing else.
download_source() {
  mkdir -p lists/partial
  # shellcheck disable=SC2016
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' | sort -u >sources.list
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o Dir::Cache="$PWD"
    -o "Dir::State::Lists=$PWD/lists" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update && "${apt[@]}" source --download-only "$1" >/dev/null
}

# fetch_source PACKAGE FOLDER FILE [PART...]: unpacks Debian's source of a library into FOLDER, unless that has FILE. It
# has Debian's security fixes, unless only some of its paths are asked for.
fetch_source() (
  [[ ! -e $root/$2/$3 ]] || return 0
  install_packages dpkg-dev:dpkg-source
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" || exit
  download_source "$1" || fail "apt-get could not fetch the source of $1; unpack a release of it into $2/"
  mkdir -p "$root/$2"
  parts=("${@:4}")
  if ((${#parts[@]})); then
    tar -xf ./*.orig.tar.?z --strip-components=1 -C "$root/$2" --wildcards --no-wildcards-match-slash "${parts[@]/#/*/}"
  else
    dpkg-source --no-check --extract ./*.dsc source &>/dev/null && cp -a source/. "$root/$2"
  fi
)

# The libraries that the device library is built with on platforms that have no packages of them.
fetch_device_sources() {
  fetch_source libsodium build-sodium src/libsodium/include/sodium.h && fetch_source utf8proc build-utf8proc utf8proc.c &&
    fetch_source pcre2 build-pcre2 src/pcre2.h.generic
}

# Sets EMSCRIPTEN to the folder of emcc, unless it is set. Debian's is too old for C++20's ranges, so this takes
# conda-forge's.
fetch_emscripten() {
  [[ ! -v EMSCRIPTEN ]] || return 0
  local version=4.0.9 prefix=$root/.cache/emscripten
  export EMSCRIPTEN=$prefix/lib/emscripten-$version EM_BINARYEN_ROOT=$root/.cache/binaryen
  [[ ! -x $EMSCRIPTEN/emcc || ! -x $EM_BINARYEN_ROOT/bin/wasm-opt ]] || return 0
  say "Installing Emscripten"
  local install=("$venv/bin/python" "$root/scripts/conda_install.py")
  # The binaryen that comes with it lacks an option that emcc passes.
  { "${install[@]}" "$prefix" "emscripten=$version" && "${install[@]}" "$EM_BINARYEN_ROOT" binaryen=121; } ||
    fail "conda-forge's Emscripten $version could not be installed; set EMSCRIPTEN to the folder of an emcc"
}

# install_modules FOLDER: those of its package-lock.json.
install_modules() { [[ $1/node_modules/.package-lock.json -nt $1/package-lock.json ]] || npm ci --silent --prefix "$1"; }

# A run is too short to repay the JVM's optimising compiler.
maven() {
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS-}" \
    mvn --batch-mode --quiet --file "$root/bindings/kotlin/pom.xml" "$@"
}
