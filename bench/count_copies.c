/* Preloaded into a server, this adds up the bytes of every copy of at least LEAST_COPY_BYTES in the
   eight bytes of the file COPY_COUNTER. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

static void *(*real_move)(void *, const void *, size_t);
static uint64_t *copied;
static size_t least = SIZE_MAX;

__attribute__((constructor)) static void start(void) {
    int file = open(getenv("COPY_COUNTER"), O_RDWR);
    copied = mmap(NULL, sizeof *copied, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    least = strtoull(getenv("LEAST_COPY_BYTES"), NULL, 10);
}

void *memmove(void *to, const void *from, size_t length) {
    if (!real_move) real_move = dlsym(RTLD_NEXT, "memmove");
    if (length >= least) __atomic_fetch_add(copied, length, __ATOMIC_RELAXED);
    return real_move(to, from, length);
}

void *memcpy(void *to, const void *from, size_t length) { return memmove(to, from, length); }
