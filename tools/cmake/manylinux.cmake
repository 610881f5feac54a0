# What differs in the wheel, which runs on glibc 2.28 and carries its own C++ library.

# conda-forge's fmt is shared, and would bring in the shared C++ library. Its header-only form
# slows every file down, so this compiles once what fmt 9's headers leave to the library.
file(CONFIGURE OUTPUT fmt.cpp CONTENT [[
#include <fmt/format-inl.h>
namespace fmt::detail {
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template void vformat_to(buffer<char>&, string_view, format_args, locale_ref);
template std::locale locale_ref::get<std::locale>() const;
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
}
]])
add_library(static_fmt STATIC ${PROJECT_BINARY_DIR}/fmt.cpp)
get_target_property(fmt_headers fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(static_fmt SYSTEM PUBLIC ${fmt_headers})

target_link_libraries(tdstore_internal INTERFACE static_fmt rt ${CMAKE_DL_LIBS})
target_compile_definitions(tdstore_internal INTERFACE TDSTORE_MANYLINUX)
target_compile_options(tdstore_internal INTERFACE -include${PROJECT_SOURCE_DIR}/store/os/old_glibc.h)
# libgcc stays shared, because glibc ends threads with that unwinder, and a stack can have only one.
target_link_options(tdstore_internal INTERFACE -static-libstdc++ LINKER:--as-needed,--gc-sections)

# The extension shows nothing else, so that its C++ library and torch's never take each other's place.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__native; local: *; };\n")
target_link_options(
  tdstore_internal INTERFACE
  $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>:LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map>)
