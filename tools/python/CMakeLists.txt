execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cc)
# Before Python 3.12, nanobind's own half cannot keep to the stable ABI. So an abi3 wheel leaves that
# half to the nanobind-backend package, while any other build links it in.
if(SKBUILD_SABI_VERSION)
  set(stable_abi BACKEND_MODULE nanobind_backend)
endif()
nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${stable_abi} ${binding_sources})
target_link_libraries(_native PRIVATE tdstore_commands PkgConfig::libpng)
install(TARGETS _native LIBRARY DESTINATION tdstore COMPONENT python)

# An importable package in the build tree, which follows edits to the Python source.
set(package_dir ${PROJECT_BINARY_DIR}/python/tdstore)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_dir})
file(MAKE_DIRECTORY ${package_dir})
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS tdstore/*.py tdstore/*.pyi tdstore/py.typed
     tdstore/_view/page/*)
foreach(source IN LISTS package_files)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR}/tdstore ${source})
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package_dir}/${folder})
  file(CREATE_LINK ${source} ${package_dir}/${name} SYMBOLIC)
endforeach()

# What pip makes of [project.scripts], for the build tree.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/bin/tdstore-python
     CONTENT "#!${Python_EXECUTABLE}
import os, sys
sys.path.insert(0, os.path.join(os.path.dirname(__file__), os.pardir, 'python'))
from tdstore._command import main
sys.exit(main())
"
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
