/* Building programs, through a cache in memory and one on disk. */
#ifndef CLTUNE_PROGRAMS_PART
#define CLTUNE_PROGRAMS_PART

#include "runtime/ptx.h"
#include "runtime/runtime.h"

/* Options that start with this name the target of a program whose PTX is edited. Drivers refuse the option, so such a
 * program cannot be run unedited by mistake. */
#define PTX_OPTION "-cltune-ptx-target="

/* Drops this program and all that follow. Their kernels keep them alive in the driver. */
INTERNAL void drop_programs(cltune_runtime *rt, Program **first);
INTERNAL cltune_status from_source(cltune_runtime *rt, const char *source, const char *options, const char *further,
                                   cl_program *program);
INTERNAL cltune_status append_binary(cltune_runtime *rt, cl_program program, Bytes *binary);
INTERNAL int has_program(cltune_runtime *rt, const cltune_program *wanted, const Packing *packing);
/* `packing` may be NULL, and so may `binary`, which is tried first. The handle is the runtime's, and lasts until the
 * next call. */
INTERNAL cltune_status get_program(cltune_runtime *rt, const cltune_program *wanted, const Packing *packing,
                                   const Bytes *binary, cl_program *handle);

#endif
