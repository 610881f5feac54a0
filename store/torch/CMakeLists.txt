include(${PROJECT_SOURCE_DIR}/tools/cmake/libtorch.cmake)

# nn/ is a unit apart, because the header of torch::nn::Module includes most of LibTorch.
file(GLOB_RECURSE torch_sources CONFIGURE_DEPENDS *.cc)
add_library(tdstore_torch STATIC ${torch_sources})
add_library(tdstore::torch ALIAS tdstore_torch)
target_link_libraries(tdstore_torch PUBLIC tdstore::core INTERFACE tdstore::libtorch
                      PRIVATE tdstore_internal)
# Searched last, because torch ships another fmt than the one that the engine links.
target_compile_options(tdstore_torch PRIVATE "SHELL:-idirafter ${TDSTORE_TORCH_INCLUDE}"
                       "SHELL:-idirafter ${TDSTORE_TORCH_INCLUDE}/torch/csrc/api/include")
# The time goes into LibTorch, so -O3 would only slow the build.
target_compile_options(tdstore_torch PRIVATE $<$<CONFIG:Release>:-O2>)
