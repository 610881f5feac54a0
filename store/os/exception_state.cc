// The wheel has a C++ library of its own, but its exceptions are caught by nanobind's backend,
// which uses the system's. Each library counts a thread's exceptions in flight, so with two counts
// torch would see an exception that never ends. These make ours use the system's record.

#ifdef TDSTORE_MANYLINUX

#include <cxxabi.h>
#include <dlfcn.h>

namespace __cxxabiv1 {

extern "C" __cxa_eh_globals* __cxa_get_globals() noexcept {
  static const auto of_system = [] {
    void* library = ::dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void* function = library != nullptr ? ::dlsym(library, "__cxa_get_globals") : nullptr;
    return reinterpret_cast<__cxa_eh_globals* (*)()>(function);
  }();
  if (of_system != nullptr) return of_system();
  // The command line has no other C++ library. The Itanium C++ ABI gives this layout.
  static thread_local struct {
    void* caught;
    unsigned int uncaught;
  } own;
  return reinterpret_cast<__cxa_eh_globals*>(&own);
}

extern "C" __cxa_eh_globals* __cxa_get_globals_fast() noexcept { return __cxa_get_globals(); }

}  // namespace __cxxabiv1

#endif
