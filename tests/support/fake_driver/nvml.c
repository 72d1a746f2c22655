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

/* nvml.h: the search may fail if any card is lost. */
int nvmlDeviceGetHandleByUUID(const char *uuid, Device *found) {
    for (int card = 0; card < cards(); card++)
        if (has(card, "absent")) return 15;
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
    if (has(CARD, "unreadable")) return 999;
    if (number(CARD, "integrated")) return 3;
    if (memory->version != (sizeof *memory | 2 << 24)) return 25;
    memory->total = total_memory(CARD, INSTANCE);
    memory->free = free_memory(CARD, INSTANCE);
    memory->used = memory->total - memory->free;
    return 0;
}

static int list_processes(Device device, int of_mps, unsigned *count, struct process *out) {
    NEEDS_DEVICE;
    struct process found[256];
    unsigned room = *count;
    *count = number(CARD, "mps") == of_mps ? processes(CARD, found, 256) : 0;
    if (*count > room) return 7;
    for (unsigned i = 0; i < *count; i++) out[i] = found[i];
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, struct process *out) {
    return list_processes(device, 0, count, out);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device device, unsigned *count, struct process *out) {
    return list_processes(device, 1, count, out);
}

int nvmlDeviceGetTemperature(Device device, unsigned sensor, unsigned *degrees) {
    NEEDS_CARD;
    return *degrees = 35, 0;
}

int nvmlDeviceGetPowerUsage(Device device, unsigned *milliwatts) {
    NEEDS_CARD;
    return has(CARD, "no-power-reading") ? 999 : has(CARD, "consumer") ? 3 : (*milliwatts = 70000, 0);
}

/* Every card has had errors that were corrected, and some before its last reset that were not. */
int nvmlDeviceGetTotalEccErrors(Device device, unsigned uncorrected, unsigned aggregate,
                                unsigned long long *count) {
    NEEDS_CARD;
    if (has(CARD, "consumer")) return 3;
    return *count = !uncorrected || aggregate ? 7 : has(CARD, "ecc") || has(CARD, "ecc-contained") ? 2 : 0, 0;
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

struct field { unsigned id, scope; long long time, latency; int type, status; unsigned long long value; };

/* Field 230 is the recovery action, where 1 is a reset. An uncontained ECC error calls for one. */
int nvmlDeviceGetFieldValues(Device device, int count, struct field *fields) {
    NEEDS_CARD;
    for (struct field *field = fields; field < fields + count; field++) {
        field->status = field->id == 230 && !has(DRIVER, "no-recovery-action") ? 0 : 3;
        field->type = 1;
        field->value = has(CARD, "ecc") || has(CARD, "needs-reset");
    }
    return 0;
}

enum { XID_EVENT = 8 };
struct event { Device device; unsigned long long type, data; unsigned instance, compute_instance; };
/* For each card, 1 more than the number of its Xids that are not to be told, or 0 if none is. */
static int next_xid[MOST_CARDS];

static int xid_at(int card, int position) {
    FILE *file = fopen(path(card, "xids"), "r");
    int xid = 0;
    while (file && position-- > 0)
        if (fscanf(file, "%d", &xid) != 1) xid = 0;
    if (file) fclose(file);
    return xid;
}

int nvmlEventSetCreate(void **set) { return *set = next_xid, 0; }
int nvmlEventSetFree(void *set) { return 0; }

int nvmlDeviceGetSupportedEventTypes(Device device, unsigned long long *types) {
    NEEDS_CARD;
    return *types = has(CARD, "consumer") ? 0 : XID_EVENT, 0;
}

/* nvml.h: nothing from before this call is told. */
int nvmlDeviceRegisterEvents(Device device, unsigned long long types, void *set) {
    NEEDS_CARD;
    if (types != XID_EVENT || has(CARD, "consumer")) return 3;
    while (xid_at(CARD, ++next_xid[CARD])) {}
    return fclose(fopen(path(CARD, "registered"), "w"));
}

int nvmlEventSetWait_v2(void *set, struct event *event, unsigned milliseconds) {
    /* A listener that asks again has passed the last error on. */
    static int last_told = DRIVER;
    if (last_told != DRIVER) fclose(fopen(path(last_told, "told"), "w"));
    last_told = DRIVER;
    for (unsigned waited = 0; waited < milliseconds; waited += 20, usleep(20000))
        for (int card = 0; card < MOST_CARDS; card++) {
            int xid = next_xid[card] ? xid_at(card, next_xid[card]) : 0;
            if (!xid) continue;
            next_xid[card]++;
            last_told = card;
            return *event = (struct event){HANDLE(card, 0), XID_EVENT, xid, -1, -1}, 0;
        }
    return 10;
}
