/* A fake libnvidia-ml.so.1. The numbers are nvmlReturn_t codes. */

#include "machine.h"

typedef intptr_t Device;
struct memory { unsigned version; unsigned long long total, reserved, free, used; };

#define HANDLE(card, instance) (1 + (card) + MOST_CARDS * (instance))
#define CARD ((int)((device - 1) % MOST_CARDS))
#define INSTANCE ((int)((device - 1) / MOST_CARDS))
#define NEEDS_DEVICE if (has(CARD, "lost") || has(CARD, "absent")) return 15
#define NEEDS_CARD NEEDS_DEVICE; if (INSTANCE) return 2

int nvmlInit_v2(void) { return has(DRIVER, "mismatch") ? 18 : 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned room) { return snprintf(text, room, "550.54.15"), 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = cards(), 0; }

/* NVML numbers the cards in the opposite order to CUDA, so that a test sees any mix-up. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *found) {
    if (index >= cards()) return 2;
    Device device = HANDLE(cards() - 1 - index, 0);
    NEEDS_DEVICE;
    return *found = device, 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device *found) {
    for (int card = 0; card < cards(); card++)
        for (int instance = 0; instance <= number(card, "mig"); instance++)
            if (!strcmp(uuid, uuid_text(card, instance))) return *found = HANDLE(card, instance), 0;
    return 6;
}

int nvmlDeviceGetUUID(Device device, char *text, unsigned room) {
    NEEDS_DEVICE;
    return snprintf(text, room, "%s", uuid_text(CARD, INSTANCE)), 0;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Device device, Device *card) {
    return INSTANCE ? (*card = HANDLE(CARD, 0), 0) : 2;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, struct memory *memory) {
    NEEDS_DEVICE;
    hang_on(CARD, "nvml-hang");
    if (memory->version != (sizeof *memory | 2 << 24)) return 25;
    memory->total = total_memory(CARD, INSTANCE);
    memory->free = free_memory(CARD, INSTANCE);
    memory->used = memory->total - memory->free;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, struct process *out) {
    NEEDS_DEVICE;
    struct process found[256];
    unsigned room = *count;
    *count = processes(CARD, found, 256);
    if (*count > room) return 7;
    for (unsigned i = 0; i < *count; i++) out[i] = found[i];
    return 0;
}

int nvmlDeviceGetTemperature(Device device, unsigned sensor, unsigned *degrees) {
    NEEDS_CARD;
    return *degrees = 35, 0;
}

int nvmlDeviceGetPowerUsage(Device device, unsigned *milliwatts) {
    NEEDS_CARD;
    return has(CARD, "unreadable") ? 999 : has(CARD, "consumer") ? 3 : (*milliwatts = 70000, 0);
}

/* Every card has had errors that were corrected, and some before its last reset that were not. */
int nvmlDeviceGetTotalEccErrors(Device device, unsigned uncorrected, unsigned aggregate,
                                unsigned long long *count) {
    NEEDS_CARD;
    if (has(CARD, "consumer")) return 3;
    return *count = !uncorrected || aggregate ? 7 : has(CARD, "ecc") ? 2 : 0, 0;
}

int nvmlDeviceGetRetiredPagesPendingStatus(Device device, unsigned *pending) {
    NEEDS_CARD;
    return has(CARD, "ecc-pages") ? (*pending = 1, 0) : 3;
}

int nvmlDeviceGetRemappedRows(Device device, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    NEEDS_CARD;
    *corrected = *uncorrected = 1;
    *pending = 0;
    return *failed = has(CARD, "ecc-rows"), 0;
}
