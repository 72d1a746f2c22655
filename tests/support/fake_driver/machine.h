/* The fake machine, read anew at each call from the files that fake_gpus.py describes. */

#include <dirent.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DRIVER = -1, MOST_CARDS = 64 };

static inline const char *path(int card, const char *name) {
    static __thread char text[4096];
    if (card == DRIVER) snprintf(text, sizeof text, "%s/%s", getenv("FAKE_GPUS"), name);
    else snprintf(text, sizeof text, "%s/%d/%s", getenv("FAKE_GPUS"), card, name);
    return text;
}

static inline const char *word(int card, const char *name) {
    static __thread char text[64];
    FILE *file = fopen(path(card, name), "r");
    if (!file || fscanf(file, "%63s", text) != 1) text[0] = 0;
    if (file) fclose(file);
    return text;
}

static inline long long number(int card, const char *name) { return atoll(word(card, name)); }
static inline int cards(void) { return number(DRIVER, "count"); }
static inline int has(int card, const char *fault) { return !strcmp(word(card, "fault"), fault); }

/* Blocks for as long as the fault lasts, and leaves a file to say so. */
static inline void hang_on(int card, const char *fault) {
    if (!has(card, fault)) return;
    fclose(fopen(path(card, "hung"), "w"));
    while (has(card, fault)) usleep(10000);
}

/* Instance 0 is the card itself; MIG instances count from 1. */
static inline void uuid_bytes(int card, int instance, unsigned char *bytes) {
    for (int i = 0; i < 16; i++) bytes[i] = 0xa0 + i;
    bytes[0] = card;
    bytes[1] = instance;
}

static inline const char *uuid_text(int card, int instance) {
    static __thread char text[48];
    snprintf(text, sizeof text, "%s-%02x%02xa2a3-a4a5-a6a7-a8a9-aaabacadaeaf",
             instance ? "MIG" : "GPU", card, instance);
    return text;
}

struct process { unsigned pid; unsigned long long bytes; unsigned instance, compute_instance; };

/* As with a real driver, what a process holds is freed when it ends. */
static inline unsigned processes(int card, struct process *found, unsigned room) {
    unsigned count = 0;
    DIR *folder = opendir(path(card, "processes"));
    for (struct dirent *entry; folder && count < room && (entry = readdir(folder));) {
        char name[32];
        int pid = atoi(entry->d_name);
        if (pid <= 0 || kill(pid, 0)) continue;
        snprintf(name, sizeof name, "processes/%d", pid);
        found[count++] = (struct process){pid, number(card, name), -1, -1};
    }
    if (folder) closedir(folder);
    return count;
}

static inline long long total_memory(int card, int instance) {
    return number(card, "memory") / (instance ? number(card, "mig") : 1);
}

static inline long long free_memory(int card, int instance) {
    struct process found[256];
    long long left = total_memory(card, instance);
    for (unsigned i = processes(card, found, 256); i--;) left -= found[i].bytes;
    return left > 0 ? left : 0;
}
