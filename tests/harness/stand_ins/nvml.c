/* A stand-in for libnvidia-ml.so.1, with made-up figures that differ from card to card. As the real
 * one does, it ignores CUDA_VISIBLE_DEVICES. Card 0 does not report its energy. */
#include "common.h"

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, VERSION_MISMATCH = 25 };

typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;

static int cards[MAX_GPUS] = {0, 1, 2, 3, 4, 5, 6, 7};

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, int **card) {
    unsigned domain, bus, device;
    if (sscanf(id, "%x:%x:%x", &domain, &bus, &device) != 3 || bus - 16 >= MAX_GPUS) return NOT_FOUND;
    *card = cards + bus - 16;
    return 0;
}

int nvmlDeviceGetUUID(int *card, char *uuid, unsigned size) { snprintf(uuid, size, "GPU-stand-in-%d", *card); return 0; }
int nvmlDeviceGetUtilizationRates(int *card, unsigned *percents) { percents[0] = 25 + *card, percents[1] = 99; return 0; }
int nvmlDeviceGetPowerUsage(int *card, unsigned *milliwatts) { *milliwatts = 70500 + 1000 * *card; return 0; }
int nvmlDeviceGetPowerManagementLimit(int *card, unsigned *milliwatts) { *milliwatts = 300000 + 1000 * *card; return 0; }

int nvmlDeviceGetTotalEnergyConsumption(int *card, unsigned long long *millijoules) {
    *millijoules = 2500ULL * *card;
    return *card ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo_v2(int *card, Memory *memory) {
    if (memory->version != (sizeof(Memory) | 2 << 24)) return VERSION_MISMATCH;
    memory->total = 16ULL << 30, memory->used = (1ULL + *card) << 30;
    return 0;
}
