# The Python extension has the commands too, for the formats that only Python's libraries read.
file(GLOB cli_sources CONFIGURE_DEPENDS *.cc)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cc$")
add_library(tdstore_commands STATIC ${cli_sources})
target_link_libraries(tdstore_commands PUBLIC tdstore::core tdstore_internal
                                       PRIVATE CLI11::CLI11 PkgConfig::libpng)

add_executable(tdstore_cli main.cc)
set_target_properties(tdstore_cli PROPERTIES OUTPUT_NAME tdstore
                                             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(tdstore_cli PRIVATE tdstore_commands)

if(SKBUILD)
  install(TARGETS tdstore_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  install(TARGETS tdstore_cli)
endif()
