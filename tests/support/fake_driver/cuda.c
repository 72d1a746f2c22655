/* A fake libcuda.so.1. The numbers are CUresult codes. */

#include "machine.h"

static struct { int card, instance; } visible[MOST_CARDS];
static int count, started, current = -1;
static uint32_t multiplier;
static size_t allocated;

#define CARD(device) visible[device].card
#define NEEDS_DEVICE(device) if (!started) return 3; if (device < 0 || device >= count) return 101
#define NEEDS_CONTEXT if (current < 0) return 201

/* CUDA does not count a card that has fallen off the bus. */
static int card_at(long ordinal) {
    for (int card = 0; card < cards(); card++)
        if (!has(card, "absent") && ordinal-- == 0) return card;
    return -1;
}

/* An entry is an ordinal, or the start of exactly one UUID. */
static int resolve(const char *entry, int *card, int *instance) {
    char *end;
    long ordinal = strtol(entry, &end, 10);
    int matches = 0;
    *instance = 0;
    if (end != entry) return (*card = card_at(ordinal)) >= 0;
    for (int c = 0; c < cards() && strlen(entry) > 4; c++)
        for (int i = 0; i <= number(c, "mig") && !has(c, "absent"); i++)
            if (!strncmp(uuid_text(c, i), entry, strlen(entry))) matches++, *card = c, *instance = i;
    return matches == 1;
}

static void show(int card, int instance) {
    visible[count].card = card;
    visible[count++].instance = instance ? instance : number(card, "mig") > 0;
}

int cuInit(unsigned flags) {
    if (started) return 0;
    hang_on(DRIVER, "hang");
    if (has(DRIVER, "crash")) fputs("the driver's last words", stderr), raise(SIGKILL);
    if (has(DRIVER, "stub")) return 34;
    if (has(DRIVER, "mismatch") || has(DRIVER, "cuda-mismatch")) return 803;
    if (has(DRIVER, "no-device")) return 100;
    if (has(DRIVER, "unlisted-code")) return 12345;
    if (has(DRIVER, "no-fabric-manager")) return 802;
    if (has(DRIVER, "no-mps-server")) return 805;
    if (has(DRIVER, "chatty")) fputs("a warning with no line break", stderr);

    count = 0;
    const char *variable = getenv("CUDA_VISIBLE_DEVICES");
    char *rest = variable ? strdup(variable) : NULL, *entry;
    int card, instance;
    while (!variable && (card = card_at(count)) >= 0) show(card, 0);
    while ((entry = strsep(&rest, ",")) && resolve(entry, &card, &instance)) {
        for (int i = 0; i < count; i++)
            if (CARD(i) == card && (!instance || visible[i].instance == instance)) return 101;
        show(card, instance);
    }
    /* The MIG guide: before R570, a process that can see instances gets only the first of them. */
    for (int i = 0; i < count && !has(DRIVER, "r570"); i++)
        if (visible[i].instance) visible[0] = visible[i], count = 1;
    started = count > 0;
    return started ? 0 : 100;
}

int cuGetErrorName(int code, const char **name) {
    *name = code == 2     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : code == 46  ? "CUDA_ERROR_DEVICE_UNAVAILABLE"
            : code == 214 ? "CUDA_ERROR_ECC_UNCORRECTABLE"
            : code == 221 ? "CUDA_ERROR_JIT_COMPILER_NOT_FOUND"
            : code == 719 ? "CUDA_ERROR_LAUNCH_FAILED"
            : code == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
                          : NULL;
    return !*name;
}

int cuDriverGetVersion(int *version) { return has(DRIVER, "stub") ? 34 : (*version = 12040, 0); }
int cuDeviceGetCount(int *found) { return started ? (*found = count, 0) : 3; }

int cuDeviceGet(int *device, int ordinal) {
    NEEDS_DEVICE(ordinal);
    return *device = ordinal, 0;
}

int cuDeviceGetName(char *name, int room, int device) {
    NEEDS_DEVICE(device);
    return snprintf(name, room, number(CARD(device), "capability") < 8 ? "Fake V100" : "Fake H100"), 0;
}

int cuDeviceGetUuid(unsigned char *bytes, int device) {
    NEEDS_DEVICE(device);
    return uuid_bytes(CARD(device), 0, bytes), 0;
}

int cuDeviceGetUuid_v2(unsigned char *bytes, int device) {
    NEEDS_DEVICE(device);
    return uuid_bytes(CARD(device), visible[device].instance, bytes), 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    NEEDS_DEVICE(device);
    return *bytes = total_memory(CARD(device), visible[device].instance), 0;
}

int cuDeviceGetAttribute(int *value, int which, int device) {
    NEEDS_DEVICE(device);
    if (which == 18) *value = number(CARD(device), "integrated");
    else if (which == 20) *value = number(CARD(device), "exclusive") ? 3 : has(CARD(device), "prohibited") ? 2 : 0;
    else if (which == 75) *value = number(CARD(device), "capability");
    else if (which == 76) *value = atoi(strchr(word(CARD(device), "capability"), '.') + 1);
    else return 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    NEEDS_DEVICE(device);
    struct process other;
    int card = CARD(device);
    if (has(card, "unavailable")) return 46;
    if (has(card, "unlicensed")) return 102;
    if (has(card, "prohibited")) return 999;
    if (number(card, "exclusive") && processes(card, &other, 1)) return 46;
    if (free_memory(card, visible[device].instance) < 300 << 20) return 2;
    return *context = (void *)(intptr_t)(device + 1), 0;
}

int cuCtxSetCurrent(void *context) { return current = (intptr_t)context - 1, 0; }

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    NEEDS_CONTEXT;
    *free = free_memory(CARD(current), visible[current].instance);
    return cuDeviceTotalMem_v2(total, current);
}

int cuMemAlloc_v2(void **address, size_t bytes) {
    NEEDS_CONTEXT;
    return *address = malloc(allocated = bytes), 0;
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) {
    NEEDS_CONTEXT;
    return bytes > allocated ? 1 : (memcpy(to, from, bytes), 0);
}

int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
    return cuMemcpyHtoD_v2(to, from, bytes);
}

/* The fake compiles no PTX. It imitates the probe's one kernel, and reads only its constant. */
int cuModuleLoadData(const char **module, const char *ptx) {
    NEEDS_CONTEXT;
    if (has(DRIVER, "no-jit")) return 221;
    const char *line = strstr(ptx, "mad.lo.u32 %word, %word,");
    if (!line || sscanf(line, "%*s %*s %*s %u", &multiplier) != 1) return 200;
    return *module = ptx, 0;
}

int cuModuleGetFunction(const char **function, const char *module, const char *name) {
    char entry[128];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    return (*function = strstr(module, entry)) ? 0 : 500;
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                   void *stream, uint32_t ***parameters, void **extra) {
    NEEDS_CONTEXT;
    if (!function || grid_y * grid_z * block_y * block_z != 1 || threads > 1024 || extra) return 1;
    if (4ul * blocks * threads > allocated) return 700;
    uint32_t *words = *parameters[0];
    for (uint32_t i = 0; i < blocks * threads; i++) words[i] = words[i] * multiplier + i;
    if (has(CARD(current), "wrong-result")) words[blocks * threads - 1] ^= 1;
    return 0;
}

int cuCtxSynchronize(void) {
    NEEDS_CONTEXT;
    int card = CARD(current);
    hang_on(card, "hang");
    if (has(card, "crash")) abort();
    return has(card, "ecc-in-kernel") ? 214 : has(card, "launch-fails") ? 719 : has(card, "lost") ? 999 : 0;
}
