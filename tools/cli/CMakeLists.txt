file(GLOB cli_sources CONFIGURE_DEPENDS *.cc)
add_executable(tdstore_cli ${cli_sources})
set_target_properties(tdstore_cli PROPERTIES OUTPUT_NAME tdstore
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(tdstore_cli PRIVATE tdstore::core tdstore_internal CLI11::CLI11 PkgConfig::libpng)
# For the loops of summary.cc.
target_compile_options(tdstore_cli PRIVATE -fopenmp-simd -fno-trapping-math)

if(SKBUILD)
  install(TARGETS tdstore_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  install(TARGETS tdstore_cli)
endif()
