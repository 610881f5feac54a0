# Defines tdstore::libtorch, from CMAKE_PREFIX_PATH or else from Python's torch package. Torch's own
# CMake package is not used, because for pip's default build it demands a CUDA toolkit.

if(NOT TDSTORE_TORCH_CPU)
  find_package(Python COMPONENTS Interpreter QUIET)
endif()
if(NOT TDSTORE_TORCH_CPU AND Python_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE python_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(TDSTORE_TORCH_INCLUDE ATen/core/Tensor.h HINTS ${python_torch}/include)
find_library(TDSTORE_TORCH_CPU torch_cpu HINTS ${python_torch}/lib)
find_library(TDSTORE_TORCH_C10 c10 HINTS ${python_torch}/lib)
if(NOT TDSTORE_TORCH_INCLUDE OR NOT TDSTORE_TORCH_CPU OR NOT TDSTORE_TORCH_C10)
  message(FATAL_ERROR "LibTorch was not found. Install Python's torch package, add LibTorch to "
                      "CMAKE_PREFIX_PATH, or pass -DTDSTORE_TORCH=OFF for the engine alone.")
endif()

add_library(tdstore::libtorch INTERFACE IMPORTED GLOBAL)
target_include_directories(
  tdstore::libtorch INTERFACE ${TDSTORE_TORCH_INCLUDE} ${TDSTORE_TORCH_INCLUDE}/torch/csrc/api/include)
target_link_libraries(tdstore::libtorch INTERFACE ${TDSTORE_TORCH_CPU} ${TDSTORE_TORCH_C10})

cmake_path(GET TDSTORE_TORCH_CPU PARENT_PATH tdstore_torch_libraries)
# conda-forge's LibTorch needs its environment's C++ library, which is newer than the compiler's.
if(EXISTS ${tdstore_torch_libraries}/libstdc++.so.6)
  target_link_libraries(tdstore::libtorch INTERFACE ${tdstore_torch_libraries}/libstdc++.so.6)
endif()
# No symbol of this library is named: loading it is what registers the device.
if(EXISTS ${tdstore_torch_libraries}/libtorch_cuda.so)
  add_library(tdstore::libtorch_cuda INTERFACE IMPORTED GLOBAL)
  target_link_libraries(
    tdstore::libtorch_cuda INTERFACE tdstore::libtorch
    "-Wl,--push-state,--no-as-needed" ${tdstore_torch_libraries}/libtorch_cuda.so "-Wl,--pop-state")
endif()
