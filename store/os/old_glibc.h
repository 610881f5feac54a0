// What glibc 2.28 lacks. The wheel's build includes this in every file, ahead of all else.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#if !__GLIBC_PREREQ(2, 30)
inline pid_t gettid() { return static_cast<pid_t>(::syscall(SYS_gettid)); }
#endif
