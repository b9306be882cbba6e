/* Editing NVIDIA's binaries, which are PTX text. */
#ifndef CLTUNE_PTX_PART
#define CLTUNE_PTX_PART

#include "runtime/base.h"

#define NOT_PACKED SIZE_MAX
#define MAX_STRUCT 32768 /* bytes; no driver takes more */

/* As PackedProgram of tuner/plan/plan.py: `kernel` takes its other arguments, and then its numbers in one struct. */
typedef struct {
    const char *kernel;
    const size_t *offsets; /* for each argument in the source: where it lies in the struct, or NOT_PACKED */
    unsigned count;
    size_t bytes;
} Packing;

/* As `retarget` of tuner/device/builds/programs.py: uncovers hidden instructions, names the target that has them, and moves
 * a hidden .maxnreg to the line after its kernel's .reqntid. */
INTERNAL void retarget(const Bytes *ptx, const char *target, size_t target_size, Bytes *edited);
/* How many of the first `count` arguments stay outside the struct. */
INTERNAL unsigned count_separate(const Packing *packing, size_t count);
/* As `packed_ptx` of tuner/device/nvidia/packing.py. False unless the binary declares the kernel as PTX does. */
INTERNAL int pack_ptx(const Bytes *ptx, const Packing *packing, Bytes *edited);

#endif
