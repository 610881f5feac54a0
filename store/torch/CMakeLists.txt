include(${PROJECT_SOURCE_DIR}/tools/cmake/libtorch.cmake)

add_library(tdstore_torch STATIC convert.cc samplers.cc store.cc tensordict.cc)
add_library(tdstore::torch ALIAS tdstore_torch)
target_link_libraries(tdstore_torch PUBLIC tdstore::core INTERFACE tdstore::libtorch
                      PRIVATE tdstore_internal)
# Searched last, because torch ships another fmt than the one that the engine links.
target_compile_options(tdstore_torch PRIVATE "SHELL:-idirafter ${TDSTORE_TORCH_INCLUDE}")
