// An element-wise expression over strided views, or a copy. It may run in place. tuner/ops/core/map_launch.py writes:
//
//   INPUTS(F)         F(name) for each input
//   VALUE_ARGS        the arguments that are plain numbers, each called value_name
//   COMPUTE(result)   the statements that make a vector of the result from each INPUT(name)
//
// -DITEMS        vectors for each work-item
// -DSQUARE       1 where those are WIDTH neighbours along the axis `row`, so that an input can be transposed in registers
// -Dname_TURNED  with SQUARE, for each input: its access along `row` if it is read that way, else 0
// -DPAD          1 where only the first `value_filled` elements of a row are read, and the others become zero
#include "common/axes.h"
#include "common/status.h"
#include "elementwise/functions.h"

#ifdef QUANTIZED  // the C type of a quantized result
#undef RESULT_SIZE
#define RESULT_SIZE ((int)sizeof(QUANTIZED))
#define result QUANTIZED
#include "common/quantize.h"
#undef result
#endif

#ifdef WATCHES_RESULT
#define WATCH_RESULT(value, valid) REPORT_IF_ANY(NOT_FINITE(FILLED(float, value, valid, 0.0f)))
#else
#define WATCH_RESULT(value, valid)
#endif

#define DECLARE(t) VECTOR_LIKE(t) t##_vectors[ITEMS];
#define INPUT(t) t##_vectors[i]

#if SQUARE
#define ROW_STEP(t) (t##_row / WIDTH)
#define FETCH(t) \
    if (t##_TURNED) { \
        PART_LIKE(t) rows[WIDTH][WIDTH]; \
        EACH(j, WIDTH) { \
            VECTOR_LIKE(t) column = 0; \
            if (!RAGGED || j < valid) { \
                column = PASTE(load_, t##_TYPE)(t + at.t + j * t##_step, ROW_STEP(t), valid_rows, t##_TURNED); \
            } \
            DECLARE_PARTS(PART_LIKE(t), parts, column); \
            EACH(i, WIDTH) rows[i][j] = parts[i]; \
        } \
        EACH(i, WIDTH) INPUT(t) = JOINED(VECTOR_LIKE(t), rows[i]); \
    } else { \
        EACH(i, WIDTH) if (!RAGGED || i < valid_rows) INPUT(t) = LOAD(t, at.t + i * ROW_STEP(t), valid); \
    }

kernel void map(VIEW_ARGS VALUE_ARGS STATUS_ARGS) {
    if (get_global_id(0) >= grid_size) return;
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_global_id(0))
    const int valid = length - axis0_index * WIDTH, valid_rows = value_rows - row_index * WIDTH;
    INPUTS(DECLARE)
    INPUTS(FETCH)
    EACH(i, WIDTH) if (!RAGGED || i < valid_rows) {
        VECTOR_LIKE(out) value;
        COMPUTE(value)
        WATCH_RESULT(value, valid)
        STORE(out, at.out + i * ROW_STEP(out), value, valid);
    }
}
#else
#define FETCH(t) INPUT(t) = LOAD(t, at.t, valid[i]);
#if PAD
#define FILLED_LENGTH value_filled
#else
#define PAD 0
#define FILLED_LENGTH length
#endif

kernel void map(VIEW_ARGS VALUE_ARGS STATUS_ARGS) {
    // A GPU's neighbouring work-items take neighbouring vectors, and a CPU's work-item takes them itself.
    const uint apart = CPU ? 1 : get_local_size(0);
    const uint first = CPU ? get_global_id(0) * ITEMS : get_group_id(0) * ITEMS * apart + get_local_id(0);
    OFFSET targets[ITEMS];
    int valid[ITEMS];
    INPUTS(DECLARE)

    // All loads come before any store: as `out` may be an input, the compiler could not put them there.
    EACH(i, ITEMS) if (first + i * apart < grid_size) {
        Place at = FIRST_PLACE;
        LOCATE(GRID, first + i * apart)
        targets[i] = at.out;
        valid[i] = FILLED_LENGTH - axis0_index * WIDTH;
        if (!PAD || valid[i] > 0) {
            INPUTS(FETCH)
        }
    }
    EACH(i, ITEMS) if (first + i * apart < grid_size) {
        VECTOR_LIKE(out) value;
        COMPUTE(value)
        WATCH_RESULT(value, valid[i])
        if (PAD) {
            DECLARE_PARTS(PART_LIKE(out), parts, value);
            EACH(j, WIDTH) parts[j] = j < valid[i] ? parts[j] : 0;
            value = JOINED(VECTOR_LIKE(out), parts);
        }
        STORE(out, targets[i], value, PAD ? WIDTH : valid[i]);
    }
}
#endif
