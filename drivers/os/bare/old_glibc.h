/* Lets the libraries that go into programs load with glibc 2.31, whichever glibc built them. The
 * build includes it in each of their files. A program in an older container could not even start
 * with a preloaded library that wanted more.
 *
 * Each of these functions has had a newer version since, with the same behaviour for our uses.
 * Before 2.34 the threads' functions are in libpthread and dlsym is in libdl, so both are linked.
 */
#pragma once

#ifdef __x86_64__
__asm__(
    ".symver __pthread_register_cancel, __pthread_register_cancel@GLIBC_2.3.3\n"
    ".symver __pthread_unregister_cancel, __pthread_unregister_cancel@GLIBC_2.3.3\n"
    ".symver __pthread_unwind_next, __pthread_unwind_next@GLIBC_2.3.3\n"
    ".symver pthread_create, pthread_create@GLIBC_2.2.5\n"
    ".symver pthread_join, pthread_join@GLIBC_2.2.5\n"
    ".symver pthread_mutex_trylock, pthread_mutex_trylock@GLIBC_2.2.5\n"
    ".symver pthread_once, pthread_once@GLIBC_2.2.5\n"
    ".symver pthread_sigmask, pthread_sigmask@GLIBC_2.2.5\n"
    ".symver dlopen, dlopen@GLIBC_2.2.5\n"
    ".symver dlsym, dlsym@GLIBC_2.2.5\n"
    ".symver dlerror, dlerror@GLIBC_2.2.5\n"
    ".symver __isoc23_fscanf, __isoc99_fscanf@GLIBC_2.7\n"
    ".symver __isoc23_strtol, strtol@GLIBC_2.2.5\n");
#endif
