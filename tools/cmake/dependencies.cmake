# The system libraries of the engine and the command line.

find_package(Threads REQUIRED)
find_package(PkgConfig)
find_package(Boost CONFIG)
find_package(fmt CONFIG)
find_package(nlohmann_json CONFIG)
find_package(CLI11 CONFIG)
if(PkgConfig_FOUND)
  # LMDB is shared because Debian's static build cannot go into a Python extension.
  pkg_check_modules(lmdb IMPORTED_TARGET lmdb)
  pkg_check_modules(libzip IMPORTED_TARGET libzip)
  pkg_check_modules(libpng IMPORTED_TARGET libpng)
  pkg_check_modules(zlib IMPORTED_TARGET zlib)
  pkg_check_modules(zstd IMPORTED_TARGET libzstd)
  pkg_check_modules(xxhash libxxhash>=0.8)  # XXH3 gave other hashes before that
endif()

foreach(package IN ITEMS PkgConfig Boost fmt nlohmann_json CLI11 lmdb libzip libpng zlib zstd xxhash)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "${package} was not found. On Debian, `tools/dev deps` installs what "
                        "tdstore needs to build, or: apt-get install g++ pkg-config python3-dev "
                        "libboost-dev libfmt-dev nlohmann-json3-dev libcli11-dev liblmdb-dev "
                        "libzip-dev libpng-dev zlib1g-dev libzstd-dev libxxhash-dev")
  endif()
endforeach()
include_directories(SYSTEM ${xxhash_INCLUDE_DIRS})
