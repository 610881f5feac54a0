cmake_minimum_required(VERSION 3.25)
project(tdstore VERSION 0.1.0 LANGUAGES NONE)  # dependencies.cmake looks for the compiler

option(TDSTORE_TORCH "Build tdstore::torch, the LibTorch API" ON)
option(TDSTORE_PYTHON "Build the Python extension" OFF)
option(TDSTORE_TESTS "Build the tests and examples" OFF)
option(TDSTORE_BENCHMARKS "Build the benchmarks" OFF)
option(TDSTORE_LIBFUZZER "Build the fuzzer, with the tests; needs Clang" OFF)
option(TDSTORE_MANYLINUX "Build for the wheel: glibc 2.28, and a static C++ library" OFF)
option(TDSTORE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

include(tools/cmake/dependencies.cmake)
include(GNUInstallDirs)
include(tools/cmake/units.cmake)

# What every target of the project is compiled with.
add_library(tdstore_internal INTERFACE)
target_include_directories(tdstore_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(tdstore_internal INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                                                  $<$<BOOL:${TDSTORE_WERROR}>:-Werror>)
# GCC 12 warns falsely about std::string: its operator+, and temporaries in aggregates.
target_compile_options(tdstore_internal INTERFACE
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>)
# To GCC no file of a unit is the main one, and it can spin for good on a flood of errors.
target_compile_options(tdstore_internal INTERFACE
                       $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage -fmax-errors=12>)
target_compile_definitions(tdstore_internal INTERFACE TDSTORE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tdstore_internal INTERFACE Boost::headers)
if(TDSTORE_MANYLINUX)
  include(tools/cmake/manylinux.cmake)
else()
  target_link_libraries(tdstore_internal INTERFACE fmt::fmt)
endif()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS format/*.cc store/*.cc)
list(FILTER core_sources EXCLUDE REGEX "/store/torch/")
add_library(tdstore_core STATIC ${core_sources})
add_library(tdstore::core ALIAS tdstore_core)
target_compile_features(tdstore_core PUBLIC cxx_std_20)
target_include_directories(tdstore_core PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tdstore_core PRIVATE tdstore_internal nlohmann_json::nlohmann_json
                                           PkgConfig::lmdb PkgConfig::libzip PkgConfig::zlib PkgConfig::zstd
                                           PkgConfig::turbojpeg Threads::Threads)
set_source_files_properties(store/stats/summary.cc PROPERTIES COMPILE_OPTIONS
                            "-fopenmp-simd;-fno-trapping-math")  # for its loops

if(TDSTORE_TORCH)
  add_subdirectory(store/torch)
endif()
add_subdirectory(tools/cli)
if(TDSTORE_PYTHON)
  add_subdirectory(tools/python)
endif()
if(TDSTORE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TDSTORE_BENCHMARKS)
  add_subdirectory(bench)
endif()
include(tools/cmake/install.cmake)

compile_folders_as_units(${PROJECT_SOURCE_DIR})

if(TDSTORE_TORCH AND TDSTORE_TESTS)
  # Never built. It lets the linter read LibTorch's headers once for all of these programs.
  add_library(torch_programs OBJECT EXCLUDE_FROM_ALL
              bench/tensordict_ops.cc docs/examples/actor/actor.cc docs/examples/cpp_store.cc)
  set_target_properties(torch_programs PROPERTIES UNITY_BUILD ON UNITY_BUILD_UNIQUE_ID PROGRAM)
  target_compile_definitions(torch_programs PRIVATE main=PROGRAM)
  target_link_libraries(torch_programs PRIVATE tdstore::torch)
endif()
