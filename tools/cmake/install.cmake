# Installs the libraries, the headers and the package that find_package(tdstore) reads.

include(CMakePackageConfigHelpers)

# A static library must be linked with the very libraries that it was compiled for. Searching anew
# could find others, such as conda's fmt for Debian's, so the package names the files.
function(files_linked_by target property result)
  set(files)
  get_target_property(libraries ${target} ${property})
  foreach(library IN LISTS libraries)
    if(TARGET ${library})
      get_target_property(type ${library} TYPE)
      if(NOT type STREQUAL INTERFACE_LIBRARY)
        list(APPEND files $<TARGET_FILE:${library}>)
      endif()
      files_linked_by(${library} INTERFACE_LINK_LIBRARIES further)
      list(APPEND files ${further})
    elseif(library)
      list(APPEND files ${library})
    endif()
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()
files_linked_by(tdstore_core LINK_LIBRARIES core_libraries)

if(TDSTORE_TORCH)
  set(torch_version_header torch/headeronly/version.h)
  file(SHA256 ${TDSTORE_TORCH_INCLUDE}/${torch_version_header} torch_version_hash)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tdstore)
set(generated ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(
  ${CMAKE_CURRENT_LIST_DIR}/tdstore-config.cmake.in ${generated}/config.in
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
file(GENERATE OUTPUT ${generated}/$<CONFIG>/tdstore-config.cmake INPUT ${generated}/config.in)
write_basic_package_version_file(${generated}/tdstore-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)

install(FILES ${generated}/$<CONFIG>/tdstore-config.cmake ${generated}/tdstore-config-version.cmake
              ${CMAKE_CURRENT_LIST_DIR}/libtorch.cmake
        DESTINATION ${package_folder} COMPONENT cpp)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE COMPONENT cpp)
install(TARGETS tdstore_core ARCHIVE COMPONENT cpp)
if(TDSTORE_TORCH)
  install(TARGETS tdstore_torch ARCHIVE COMPONENT cpp)
endif()
