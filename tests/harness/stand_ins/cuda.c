/* A stand-in for libcuda.so.1, whose "GPUs" are host memory. It runs no kernels.
 *
 * It is strict where a real driver might forgive: a call needs the right context, a copy is checked
 * against its allocation, and an asynchronous copy happens only when its stream is synchronised.
 *
 *   STAND_IN_GPUS       how many there are (2), before CUDA_VISIBLE_DEVICES; card N is of compute capability 7+N.0
 *   STAND_IN_GPU_BYTES  the largest allocation that succeeds; at 0, no context can be made either
 */
#include "common.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { PINNED = -1, MAGIC = 0x1face, MAX_BLOCKS = 8192, MAX_COPIES = 4096 };

typedef struct { char *start; size_t size; int gpu, file; } Block;
typedef struct { int gpu, count; struct { void *to; const void *from; size_t size; } copies[MAX_COPIES]; } Stream;
typedef union { struct { int magic, process, file, card; size_t size; }; char reserved[64]; } IpcHandle;

static int count, cards[MAX_GPUS], contexts[MAX_GPUS];
static __thread int stack[16], depth;
static Block blocks[MAX_BLOCKS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int current(void) { return depth ? stack[depth - 1] : -2; }

static void add(Block block) {
    pthread_mutex_lock(&lock);
    Block *place = blocks;
    while (place->start) if (++place == blocks + MAX_BLOCKS) abort();
    *place = block;
    pthread_mutex_unlock(&lock);
}

/* The block that holds `host`, or one with no start. */
static Block find(const char *host, int remove) {
    Block found = {0};
    pthread_mutex_lock(&lock);
    for (Block *block = blocks; block < blocks + MAX_BLOCKS && !found.start; block++) {
        if (host < block->start || host >= block->start + block->size) continue;
        found = *block;
        if (remove) *block = (Block){0};
    }
    pthread_mutex_unlock(&lock);
    return found;
}

/* Memory that is in no block is a runtime's, whose size is not known here. */
static int holds(int gpu, uint64_t address, size_t size) {
    Block block = find(on_host(address), 0);
    return gpu_of(address) == gpu && (!block.start || on_host(address) + size <= block.start + block.size);
}

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    long all = setting("STAND_IN_GPUS", 2);
    char *rest = (char *)(visible ? visible : "0,1,2,3,4,5,6,7");
    for (count = 0; *rest >= '0' && *rest <= '9' && count < MAX_GPUS; rest += *rest == ',') {
        long card = strtol(rest, &rest, 10);
        if (card >= all) break;
        cards[count++] = card;
    }
    return flags ? INVALID_VALUE : count ? 0 : NO_DEVICE;
}

int cuGetErrorString(int error, const char **text) {
    *text = error == OUT_OF_MEMORY ? "out of memory" : error == INVALID_CONTEXT ? "invalid device context" : "invalid argument";
    return 0;
}

int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *gpu, int ordinal) { *gpu = ordinal; return ordinal >= 0 && ordinal < count ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int size, int gpu) { snprintf(name, size, "Stand-in %d", cards[gpu]); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int gpu) { snprintf(id, size, "0000:%02X:00.0", 16 + cards[gpu]); return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int gpu) {
    *value = attribute == 75 ? 7 + cards[gpu] : 0;
    return attribute == 75 || attribute == 76 ? 0 : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(int **context, int gpu) {
    note("context %d", gpu);
    *context = contexts + gpu;
    return setting("STAND_IN_GPU_BYTES", 1) ? 0 : OUT_OF_MEMORY;
}

int cuCtxPushCurrent_v2(int *context) { if (depth == 16) abort(); stack[depth++] = context - contexts; return 0; }
int cuCtxPopCurrent_v2(int **context) { if (!depth) abort(); *context = contexts + stack[--depth]; return 0; }

static int map(uint64_t *address, int file, size_t size) {
    char *start = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (start == MAP_FAILED) return INVALID_VALUE;
    add((Block){start, size, current(), file});
    *address = on_device(start, current());
    return 0;
}

static int unmap(uint64_t address, const char *event) {
    Block block = find(on_host(address), 1);
    if (block.start != on_host(address) || block.gpu != current()) abort();
    note("%s %d %zu", event, block.gpu, block.size);
    return munmap(block.start, block.size) || close(block.file);
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    if (!depth) return INVALID_CONTEXT;
    if (size > (size_t)setting("STAND_IN_GPU_BYTES", 1L << 32)) return OUT_OF_MEMORY;
    int file = memfd_create("stand-in", MFD_CLOEXEC);
    note("allocate %d %zu", current(), size);
    return ftruncate(file, size) ? OUT_OF_MEMORY : map(address, file, size);
}

int cuMemFree_v2(uint64_t address) { return unmap(address, "free"); }

int cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    if (!depth) return INVALID_CONTEXT;
    add((Block){*start = malloc(size), size, PINNED, -1});
    return flags > 7;
}

int cuMemGetAddressRange_v2(uint64_t *base, size_t *size, uint64_t address) {
    Block block = find(on_host(address), 0);
    *base = on_device(block.start, block.gpu), *size = block.size;
    return block.start && block.gpu == current() ? 0 : INVALID_VALUE;
}

int cuIpcGetMemHandle(IpcHandle *handle, uint64_t address) {
    Block block = find(on_host(address), 0);
    *handle = (IpcHandle){.magic = MAGIC, .process = getpid(), .file = block.file, .card = cards[block.gpu], .size = block.size};
    return 0;
}

int cuIpcOpenMemHandle_v2(uint64_t *address, IpcHandle handle, unsigned flags) {
    if (!depth) return INVALID_CONTEXT;
    if (flags != 1 || handle.magic != MAGIC || handle.card != cards[current()]) return INVALID_HANDLE;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.file);
    note("open %d %zu", current(), handle.size);
    return map(address, open(path, O_RDWR | O_CLOEXEC), handle.size);
}

int cuIpcCloseMemHandle(uint64_t address) { return unmap(address, "close"); }

int cuStreamCreate(Stream **stream, unsigned flags) {
    if (!depth) return INVALID_CONTEXT;
    (*stream = calloc(1, sizeof(Stream)))->gpu = current();
    return flags > 1;
}

int cuStreamSynchronize(Stream *stream) {
    for (int n = 0; n < stream->count; n++) memmove(stream->copies[n].to, stream->copies[n].from, stream->copies[n].size);
    stream->count = 0;
    return stream->gpu == current() ? 0 : INVALID_CONTEXT;
}

static int enqueue(Stream *stream, const char *event, int is_valid, void *to, const void *from, size_t size) {
    if (stream->gpu != current()) return INVALID_CONTEXT;
    if (!is_valid || stream->count == MAX_COPIES) return INVALID_VALUE;
    stream->copies[stream->count].to = to, stream->copies[stream->count].from = from;
    stream->copies[stream->count++].size = size;
    note("%s %d %zu", event, stream->gpu, size);
    return 0;
}

static int is_pinned(const char *host, size_t size) {
    Block block = find(host, 0);
    if (block.start && host + size > block.start + block.size) abort();
    return block.start && block.gpu == PINNED;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, Stream *stream) {
    const char *event = is_pinned(from, size) ? "upload" : "upload-pageable";
    return enqueue(stream, event, holds(current(), to, size), on_host(to), from, size);
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, Stream *stream) {
    const char *event = is_pinned(to, size) ? "download" : "download-pageable";
    return enqueue(stream, event, holds(current(), from, size), to, on_host(from), size);
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, Stream *stream) {
    int is_valid = holds(current(), to, size) && holds(current(), from, size);
    return enqueue(stream, "within", is_valid, on_host(to), on_host(from), size);
}

int cuMemcpyPeerAsync(uint64_t to, int *to_context, uint64_t from, int *from_context, size_t size, Stream *stream) {
    int is_valid = holds(to_context - contexts, to, size) && holds(from_context - contexts, from, size);
    return enqueue(stream, "between", is_valid, on_host(to), on_host(from), size);
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) { memcpy(on_host(to), from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) { memcpy(to, on_host(from), size); return 0; }
