find_package(benchmark REQUIRED)

add_executable(engine_bench engine.cc slices.cc)
set_target_properties(engine_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(engine_bench PRIVATE tdstore::core tdstore_internal benchmark::benchmark_main)

if(TDSTORE_TORCH)
  # Only on request, because torch::nn is slow to compile.
  add_executable(tensordict_bench EXCLUDE_FROM_ALL tensordict_ops.cc)
  set_target_properties(tensordict_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(tensordict_bench PRIVATE tdstore::torch)
endif()
