/* The calls of cuda.h that list devices, for one card. STANDIN_SMS is its number of multiprocessors.
 * It has no call that makes a context, and it notes in the file STANDIN_LOG who starts it and what they may see. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3 };
enum { MULTIPROCESSOR_COUNT = 16, COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };
static int started;

int cuDriverGetVersion(int *version) { *version = 12080; return SUCCESS; }

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    FILE *log = fopen(getenv("STANDIN_LOG"), "a");
    fprintf(log, "%d %s\n", getpid(), visible ? visible : "all");
    fclose(log);
    started = !flags;
    return started ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) { *count = 1; return started ? SUCCESS : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return SUCCESS; }
int cuDeviceGetName(char *name, int length, int device) { snprintf(name, length, "Tesla P40"); return SUCCESS; }
int cuDeviceGetPCIBusId(char *id, int length, int device) { snprintf(id, length, "0000:3B:00.0"); return SUCCESS; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0x11, 16); return SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case MULTIPROCESSOR_COUNT: *value = atoi(getenv("STANDIN_SMS")); return SUCCESS;
    case COMPUTE_CAPABILITY_MAJOR: *value = 6; return SUCCESS;
    case COMPUTE_CAPABILITY_MINOR: *value = 1; return SUCCESS;
    default: return INVALID_VALUE;
    }
}
