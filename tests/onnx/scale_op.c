/* A library of one custom operator for ONNX Runtime: `test.ops.Scale` multiplies floats by FACTOR.
 * The wheel has no headers, so the little that it needs of the C API is declared here. */
#include <stddef.h>
#include <stdint.h>

/* Places in the `OrtApi` table, which only ever grows. */
enum {
    CreateCustomOpDomain = 26,
    CustomOpDomain_Add = 27,
    AddCustomOpDomain = 28,
    GetTensorMutableData = 51,
    GetDimensionsCount = 61,
    GetDimensions = 62,
    GetTensorShapeElementCount = 64,
    GetTensorTypeAndShape = 65,
    KernelContext_GetInput = 90,
    KernelContext_GetOutput = 91,
    ReleaseTensorTypeAndShapeInfo = 99,
};
enum { API_VERSION = 8, FLOAT = 1, REQUIRED = 0, MAX_RANK = 32 };

static void **api;
#define API(name, ...) ((void *(*)(__VA_ARGS__))api[name])

static void *create(void *op, void *table, void *info) { return op; }
static const char *name(void *op) { return "Scale"; }
static const char *provider(void *op) { return NULL; }
static int type(void *op, size_t index) { return FLOAT; }
static int need(void *op, size_t index) { return REQUIRED; }
static size_t one(void *op) { return 1; }
static void destroy(void *kernel) {}

static void compute(void *kernel, void *context) {
    void *input, *output, *info;
    size_t rank, count;
    int64_t shape[MAX_RANK];
    float *x, *y;
    API(KernelContext_GetInput, void *, size_t, void **)(context, 0, &input);
    API(GetTensorTypeAndShape, void *, void **)(input, &info);
    API(GetDimensionsCount, void *, size_t *)(info, &rank);
    API(GetDimensions, void *, int64_t *, size_t)(info, shape, rank);
    API(GetTensorShapeElementCount, void *, size_t *)(info, &count);
    API(ReleaseTensorTypeAndShapeInfo, void *)(info);
    API(KernelContext_GetOutput, void *, size_t, int64_t *, size_t, void **)(context, 0, shape, rank, &output);
    API(GetTensorMutableData, void *, float **)(input, &x);
    API(GetTensorMutableData, void *, float **)(output, &y);
    for (size_t n = 0; n < count; n++) y[n] = FACTOR * x[n];
}

/* `OrtCustomOp`, as it was in that version. */
static struct {
    uint32_t version;
    void *functions[32];
} scale = {API_VERSION, {create, name, provider, type, one, type, one, compute, destroy, need, need}};

void *RegisterCustomOps(void *options, void **(**base)(uint32_t)) {
    void *domain, *status;
    api = base[0](API_VERSION);
    if ((status = API(CreateCustomOpDomain, const char *, void **)("test.ops", &domain))) return status;
    if ((status = API(CustomOpDomain_Add, void *, void *)(domain, &scale))) return status;
    return API(AddCustomOpDomain, void *, void *)(options, domain);
}
