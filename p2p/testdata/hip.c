// A stand-in for AMD's runtime, with the calls that identify GPUs. STAND_IN lists the visible ones by
// their numbers, or names a fault.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { char bytes[16]; } hipUUID;

static const struct { const char *uuid, *pci; } gpus[] = {
    {"0123456789abcdef", "0008:01:00.0"},
    {"fedcba9876543210", "00000009:CA:00.1"},
};

enum { HANDLE = 40 }; // added to an ordinal, so that mixing the two up shows

static int is(const char *fault) { return strcmp(getenv("STAND_IN"), fault) == 0; }
static int number(int ordinal) { return getenv("STAND_IN")[ordinal] == '1'; }

const char *hipGetErrorString(int status) { return status == 101 ? "invalid device ordinal" : "another error"; }

int hipGetDeviceCount(int *count) {
    if (is("none")) return 100;
    *count = is("uuid") || is("pci") ? 1 : strlen(getenv("STAND_IN"));
    return 0;
}

int hipDeviceGet(int *device, int ordinal) {
    *device = HANDLE + ordinal;
    return 0;
}

int hipDeviceGetName(char *name, int room, int device) {
    if (device < HANDLE) return 101;
    snprintf(name, room, "Stand-in %d", number(device - HANDLE));
    return 0;
}

int hipDeviceGetUuid(hipUUID *uuid, int device) {
    if (device < HANDLE || is("uuid")) return 101;
    memcpy(uuid->bytes, gpus[number(device - HANDLE)].uuid, sizeof uuid->bytes);
    return 0;
}

int hipDeviceGetPCIBusId(char *address, int room, int ordinal) {
    if (ordinal >= HANDLE) return 101;
    snprintf(address, room, "%s", is("pci") ? "01:00.0" : gpus[number(ordinal)].pci);
    return 0;
}
