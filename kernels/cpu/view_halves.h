// Goes before vectors.h on a CPU. PoCL's headers give the built-ins these names.
#include "cpu/loose_halves.h"

#define _cl_vload_half8(i, from) load_half8((from) + 8 * (i))
#define _cl_vstore_half8(values, i, to) store_half8((to) + 8 * (i), values)
