find_package(benchmark REQUIRED)

add_executable(engine_bench engine.cc slices.cc)
set_target_properties(engine_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(engine_bench PRIVATE tdstore::core tdstore_internal benchmark::benchmark_main)
