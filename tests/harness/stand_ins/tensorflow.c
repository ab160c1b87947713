/* A stand-in that makes TensorFlow's CPU build, which it is linked to, list two GPUs. Nodes that are
 * assigned to them still run on the CPU, by soft placement, as do kernels that are registered for them.
 *
 * Such a kernel gives and is given device addresses only, and a session is fed host addresses only.
 * The journal has each `run`, and the bytes that a session is `fed` and that are `fetched` from it.
 * A run that succeeds has `waited` for the GPU.
 *
 *   STAND_IN_GATE          while this file exists, runs wait
 *   STAND_IN_SKIPPED_GPUS  it lists this many fewer
 *   STAND_IN_KEEP_STALE    if set, what kernels are given is not computed yet
 */
#include "common.h"

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
enum { MAX_TENSORS = 4096 };

void *TF_NewBufferFromString(const void *bytes, size_t length);
size_t TF_TensorByteSize(const void *tensor);
int TF_GetCode(const void *status);

int TF_DeviceListCount(const void *list) { return list ? 3 - setting("STAND_IN_SKIPPED_GPUS", 0) : 0; }
const char *TF_DeviceListType(const void *list, int index, void *status) { return list && status && index ? "GPU" : "CPU"; }

void *TF_GetRegisteredKernelsForOp(const char *op, void *status) {
    return TF_NewBufferFromString(strncmp(op, "LookupTable", 11) ? "\022\003GPU" : "\022\003CPU", 5);
}

typedef void Compute(void *kernel, void *context);
static Compute *gpu_kernels[2];
static __thread int in_gpu_kernel;

static void compute_on_gpu(int which, void *kernel, void *context) {
    in_gpu_kernel = 1;
    gpu_kernels[which](kernel, context);
    in_gpu_kernel = 0;
}

static void first_kernel(void *kernel, void *context) { compute_on_gpu(0, kernel, context); }
static void second_kernel(void *kernel, void *context) { compute_on_gpu(1, kernel, context); }

void *TF_NewKernelBuilder(const char *op, const char *device, void *create, Compute *compute, void *delete) {
    static int count;
    if (strcmp(device, "GPU")) return REAL(TF_NewKernelBuilder)(op, device, create, compute, delete);
    if (count == 2) abort();
    gpu_kernels[count] = compute;
    return REAL(TF_NewKernelBuilder)(op, "CPU", create, count++ ? second_kernel : first_kernel, delete);
}

/* The tensors that are on a GPU. What a run leaves is on the GPU that its thread last lent from, or on 0. */
static const void *on_gpus[MAX_TENSORS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int lent_gpu, run_gpu;

static int replace(const void *old, const void *new) {
    int at = 0;
    pthread_mutex_lock(&lock);
    while (at < MAX_TENSORS && on_gpus[at] != old) at++;
    if (at < MAX_TENSORS) on_gpus[at] = new;
    pthread_mutex_unlock(&lock);
    return at < MAX_TENSORS;
}

static int is_on_gpu(const void *tensor) { return replace(tensor, tensor); }
static void mark(const void *tensor) { if (!replace(0, tensor)) abort(); }

void *TF_NewTensor(int type, const int64_t *dims, int rank, void *data, size_t size, void *release, void *owner) {
    int gpu = gpu_of((uintptr_t)data);
    /* TensorFlow copies what is not aligned, as if it were the host's. */
    if (gpu >= 0 && (uintptr_t)data % 64) abort();
    void *tensor = REAL(TF_NewTensor)(type, dims, rank, on_host((uintptr_t)data), size, release, owner);
    if (gpu >= 0) lent_gpu = gpu, mark(tensor);
    return tensor;
}

void TF_DeleteTensor(void *tensor) {
    replace(tensor, 0);
    REAL(TF_DeleteTensor)(tensor);
}

void *TF_TensorData(const void *tensor) {
    void *data = REAL(TF_TensorData)(tensor);
    return is_on_gpu(tensor) ? (void *)on_device(data, run_gpu) : data;
}

/* A GPU kernel's first input is in host memory, as are all those of a CPU kernel. */
void TF_GetInput(void *context, int index, void **tensor, void *status) {
    REAL(TF_GetInput)(context, index, tensor, status);
    if (!index || !in_gpu_kernel) return;
    if (getenv("STAND_IN_KEEP_STALE")) memset(TF_TensorData(*tensor), 0, TF_TensorByteSize(*tensor));
    mark(*tensor);
}

void TF_SetOutput(void *context, int index, const void *tensor, void *status) {
    if (TF_TensorByteSize(tensor) && !is_on_gpu(tensor)) abort();
    REAL(TF_SetOutput)(context, index, tensor, status);
}

void TF_SessionRun(void *session, void *options, void *feeds, void **inputs, int input_count, void *fetches, void **outputs,
                   int output_count, void *targets, int target_count, void *metadata, void *status) {
    const char *gate = getenv("STAND_IN_GATE");
    run_gpu = lent_gpu, lent_gpu = 0;
    for (int n = 0; n < input_count; n++) {
        if (is_on_gpu(inputs[n])) abort();
        note("fed %d %zu", run_gpu, TF_TensorByteSize(inputs[n]));
    }
    note("run %d 1", run_gpu);
    while (gate && !access(gate, F_OK)) usleep(1000);
    REAL(TF_SessionRun)(session, options, feeds, inputs, input_count, fetches, outputs, output_count, targets, target_count, metadata, status);
    if (!TF_GetCode(status)) note("waited %d 1", run_gpu);
    for (int n = 0; n < output_count; n++)
        if (outputs[n]) note("fetched %d %zu", run_gpu, TF_TensorByteSize(outputs[n]));
}
