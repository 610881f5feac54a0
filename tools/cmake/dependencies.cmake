# The compiler, and the system libraries of the engine, the command line and the Python extension.

include(${CMAKE_CURRENT_LIST_DIR}/missing.cmake)

set(compiler_names c++ g++ clang++)
if(DEFINED ENV{CXX})
  string(REGEX MATCH "[^ ]+" compiler_names "$ENV{CXX}")  # flags may follow
endif()
find_program(compiler NAMES ${compiler_names} NO_CACHE)
if(CMAKE_CXX_COMPILER OR compiler)
  enable_language(CXX)
  find_package(Threads REQUIRED)
else()
  note_missing("a C++20 compiler" g++)
  # The compiler would have told CMake where Debian keeps libraries.
  set(CMAKE_LIBRARY_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
  set(CMAKE_SIZEOF_VOID_P 8)
endif()

find_package(PkgConfig QUIET)
if(NOT PkgConfig_FOUND)
  note_missing(pkg-config pkg-config)
endif()

macro(need_package name debian_package)
  find_package(${name} CONFIG QUIET)
  if(NOT ${name}_FOUND)
    note_missing(${name} ${debian_package})
  endif()
endmacro()

# Defines PkgConfig::${name}. Without pkg-config, the header tells whether to list the library too.
macro(need_library name module header debian_package)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  else()
    find_path(${name}_FOUND ${header} NO_CACHE)
  endif()
  if(NOT ${name}_FOUND)
    note_missing(${module} ${debian_package})
  endif()
endmacro()

find_package(Boost CONFIG QUIET)
if(NOT Boost_FOUND)
  # Only its headers are used, and conda-forge packs those with no file for CMake.
  find_path(boost_include boost/version.hpp NO_CACHE)
  if(boost_include)
    add_library(Boost::headers INTERFACE IMPORTED)
    target_include_directories(Boost::headers INTERFACE ${boost_include})
  else()
    note_missing(Boost libboost-dev)
  endif()
endif()
need_package(fmt libfmt-dev)
need_package(nlohmann_json nlohmann-json3-dev)
need_package(CLI11 libcli11-dev)
# LMDB is shared because Debian's static build cannot go into a Python extension.
need_library(lmdb lmdb lmdb.h liblmdb-dev)
need_library(libzip libzip zip.h libzip-dev)
need_library(libpng libpng png.h libpng-dev)
need_library(zlib zlib zlib.h zlib1g-dev)
need_library(zstd libzstd zstd.h libzstd-dev)
need_library(turbojpeg libturbojpeg>=2.1 turbojpeg.h libturbojpeg0-dev)
need_library(xxhash libxxhash>=0.8 xxhash.h libxxhash-dev)  # XXH3 gave other hashes before that

if(TDSTORE_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  if(NOT Python_FOUND)
    note_missing("the headers of Python 3.10 or newer" python3-dev)
  endif()
endif()

stop_if_any_is_missing()
include_directories(SYSTEM ${xxhash_INCLUDE_DIRS})
