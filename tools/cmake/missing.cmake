# Collects what the build lacks, so that one error names all of it, with the command that installs it.

macro(note_missing name debian_package)
  list(APPEND missing_names "${name}")
  list(APPEND missing_packages ${debian_package})
endmacro()

function(stop_if_any_is_missing)
  if(missing_names)
    list(JOIN missing_names ", " names)
    list(JOIN missing_packages " " packages)
    # CMake does not wrap a line that is indented.
    message(FATAL_ERROR "tdstore cannot be built, because this machine lacks:\n  ${names}\n"
                        "On Debian or Ubuntu, run this and then try again:\n"
                        "  sudo apt-get install ${packages}\n"
                        "Elsewhere, install the development packages of the same names. "
                        "The wheel needs none of them; see docs/install.md.")
  endif()
endfunction()
