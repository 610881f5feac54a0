# Builds peer.cc against the sources of the first release, which are in the folder RELEASE.
cmake_minimum_required(VERSION 3.25)
project(first_release LANGUAGES CXX)

set(TDSTORE_TORCH OFF CACHE BOOL "")
add_subdirectory(${RELEASE} release EXCLUDE_FROM_ALL)

add_executable(release_peer ../peer.cc ${RELEASE}/tests/support/encoded_keys.cc
                            ${RELEASE}/tests/support/rows.cc)
set_target_properties(release_peer PROPERTIES UNITY_BUILD ON)
target_link_libraries(release_peer PRIVATE tdstore::core tdstore_internal)
