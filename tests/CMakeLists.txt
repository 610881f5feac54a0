find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_library(test_support STATIC support/encoded_keys.cc support/rows.cc support/scratch.cc)
target_link_libraries(test_support PUBLIC tdstore::core tdstore_internal GTest::gtest GTest::gmock)

file(GLOB model_sources CONFIGURE_DEPENDS model/*.cc)
add_library(test_model STATIC ${model_sources})
target_link_libraries(test_model PUBLIC test_support)
target_compile_options(test_model PRIVATE -O1)

include(GoogleTest)
function(add_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(${name} PRIVATE GTest::gtest_main GTest::gmock)
  # It compiles faster, and the engine does the work.
  target_compile_options(${name} PRIVATE -O1)
  target_compile_definitions(${name} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

add_test_program(engine_tests format/*.cc store/*.cc fuzz/parsers*.cc)
target_link_libraries(engine_tests PRIVATE test_support rapidcheck)

add_test_program(crash_tests crash/*.cc)
target_link_libraries(crash_tests PRIVATE test_model)

add_test_program(power_tests power/*.cc)
target_link_libraries(power_tests PRIVATE test_model)

add_executable(release_peer releases/peer.cc)
set_target_properties(release_peer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(release_peer PRIVATE test_support)
target_compile_options(release_peer PRIVATE -O0)

if(TDSTORE_LIBFUZZER)
  add_executable(fuzz_parsers fuzz/libfuzzer.cc fuzz/parsers.cc)
  target_link_libraries(fuzz_parsers PRIVATE tdstore::core tdstore_internal -fsanitize=fuzzer)
  target_compile_definitions(fuzz_parsers PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
endif()

if(TDSTORE_TORCH)
  add_test_program(torch_tests torch/*.cc)
  target_link_libraries(torch_tests PRIVATE tdstore::torch)
  target_compile_options(torch_tests PRIVATE -O0)
  include(${PROJECT_SOURCE_DIR}/tools/cmake/manual.cmake)
  write_manual_tests(${PROJECT_BINARY_DIR}/manual/manual_blocks.h)
  target_include_directories(torch_tests SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/manual)

  # Shared, so that Python's tests can load it too.
  add_library(fake_device SHARED gpu/fake_device.cc)
  target_include_directories(fake_device PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(fake_device PRIVATE tdstore::libtorch)
  target_compile_options(fake_device PRIVATE -O0)
  set_target_properties(fake_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(torch_tests PRIVATE fake_device)

  if(TARGET tdstore::libtorch_cuda)
    add_executable(gpu_tests EXCLUDE_FROM_ALL torch/prefetch_test.cc)
    set_target_properties(gpu_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
                                               EXPORT_COMPILE_COMMANDS OFF)
    target_link_libraries(gpu_tests PRIVATE tdstore::torch tdstore::libtorch_cuda fake_device
                                            GTest::gtest_main GTest::gmock)
    target_compile_options(gpu_tests PRIVATE -O0)
  endif()

  add_executable(cpp_example ${PROJECT_SOURCE_DIR}/docs/examples/cpp_store.cc)
  set_target_properties(cpp_example PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(cpp_example PRIVATE tdstore::torch)
endif()
