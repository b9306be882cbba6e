/* cltune's C runtime; see cltune.h. It has a part for each job, and cltune joins them here as it writes this file. */
#define INTERNAL static

#include "runtime/bytes.c"

#include "runtime/platform.c"

#include "runtime/runtime.c"

#include "runtime/device.c"

#include "runtime/loader.c"

#include "runtime/ptx.c"

#include "runtime/programs.c"

#include "runtime/plans.c"

#include "runtime/memory.c"

#include "runtime/recorders.c"

#include "runtime/recordings.c"

#include "runtime/steps.c"

#include "runtime/reader.c"

#include "runtime/expressions.c"

#include "runtime/wire.c"

#include "runtime/model_file.c"

#include "runtime/building.c"

#include "runtime/targets.c"

#include "runtime/fallbacks.c"

#include "runtime/weights.c"

#include "runtime/sizes.c"

#include "runtime/models.c"

#include "runtime/first_format.c"

#include "runtime/overflows.c"

#include "runtime/checks.c"

#include "runtime/platform_windows.c"
