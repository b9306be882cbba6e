// A work-group that takes a tile through several stages, with what lies between them in local memory, as float32.
// On a CPU the group is one work-item, and its local memory lies in that core's cache. 8-bit values are floats here too,
// which is exact while every sum is under 2^24.
//
// -DGROUP_X, -DGROUP_Y   work-items across a row's channels, and down the rows
// -DWIDTH                floats in a vector: 4, or where the group is one work-item also 8 or 16
// -DM0, -DVECTORS        the register tile of `add_products`
#include "gemm/gemm.h"

#define SERIAL (GROUP_X * GROUP_Y == 1)
#if SERIAL
#include "cpu/endings.h"
#define PLACE(axis) 0
#define SYNC
#define STEPS 1
#define WEIGHT_SIZE 4
#define FINISHED_TOGETHER 4
#else
#define PLACE(axis) (int)get_local_id(axis)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define STEPS 4
#define WEIGHT_SIZE SIZE
#endif

#define TILE_KERNEL kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, 1))) void
#define ACROSS(i, count, step) for (int i = PLACE(0) * (step); i < (count); i += GROUP_X * (step))
#define DOWN(i, count, step) for (int i = PLACE(1) * (step); i < (count); i += GROUP_Y * (step))
#define N0 (VECTORS * WIDTH)

typedef PASTE(float, WIDTH) run;

#define SPLIT_4(to, v) SCATTER4(to, v)
#define SPLIT_8(to, v) SPLIT_4(to, (v).lo), SPLIT_4(to + 4, (v).hi)
#define SPLIT_16(to, v) SPLIT_8(to, (v).lo), SPLIT_8(to + 8, (v).hi)
#define JOIN_4(from) GATHER4(from)
#define JOIN_8(from) JOIN_4(from), JOIN_4(from + 4)
#define JOIN_16(from) JOIN_8(from), JOIN_8(from + 8)
#define SPLIT(to, v) PASTE(SPLIT_, WIDTH)(to, v)
#define JOIN(from) (run)(PASTE(JOIN_, WIDTH)(from))

// A stage before the last product has -DNAME_FUNCTION, and -DNAME_STRICT as `epilogue_strict.h` says.
#define DEFINE_ACTIVATION(name, NAME) \
    INLINE run name(run sums, float a, float b) { \
        float lanes[WIDTH]; \
        SPLIT(lanes, sums); \
        EACH(i, WIDTH) lanes[i] = NAME##_FUNCTION(lanes[i], a, b); \
        return NAME##_STRICT ? JOIN(lanes) + 0.0f * sums : JOIN(lanes); \
    }
#define STAGE_ARGS(name) bytes name##_weights, float name##_a, float name##_b

// Only the first `valid` elements are read.
INLINE run read_run(bytes from, int valid, const int align) {
#if SERIAL && !INTEGER
    return load_vector_edge(from, valid);
#else
    real values[WIDTH];
    float lanes[WIDTH];
    load_edge(values, WIDTH, from, valid, align);
    EACH(i, WIDTH) lanes[i] = values[i];
    return JOIN(lanes);
#endif
}

// Weights are panels of `pack_panels.cl`: some columns' biases, and then their weights for each step.
#define PANEL(weights, panel, columns, k) ((weights) + (long)(panel) * ((k) + 1) * ((columns) * WEIGHT_SIZE))

INLINE run weights_at(bytes panel, int index) {
    return SERIAL ? ((global const run *)panel)[index] : read_run(panel + index * (WIDTH * SIZE), WIDTH, WIDTH * SIZE);
}

// Pixels that are numbered row by row, in a rectangle whose rows lie `pitch` apart.
typedef struct { int count, width, pitch, first; uint magic; } Box;

INLINE Box box_of(int height, int width, int pitch, int first) {
    const Box box = {height * width, width, pitch, first, 0x80000000u / max(width, 1) + 1};
    return box;
}

INLINE int row_of(Box box, int pixel) { return mul_hi(2u * pixel, box.magic); }
INLINE int place_of(Box box, int pixel) { return box.first + pixel + row_of(box, pixel) * (box.pitch - box.width); }

#define MOST_ROWS 8
#define MOST_VECTORS 8

// Adds `depth` steps to `sums`, which has `vectors` for each of the rows that start at `lhs + lines[i]`.
INLINE void multiply(run *sums, const int rows, const int vectors, local const float *lhs, const int *lines,
                     bytes weights, int depth) {
    const int step_bytes = vectors * WIDTH * WEIGHT_SIZE;
    local const float *end = lhs + depth;
#if STEPS > 1
    for (; lhs + STEPS <= end; lhs += STEPS, weights += STEPS * step_bytes) {
        float left[MOST_ROWS][STEPS];
        EACH(i, rows) {
            const float4 four = vload4(0, lhs + lines[i]);
            SCATTER4(left[i], four);
        }
        EACH(step, STEPS) EACH(j, vectors) {
            const run right = weights_at(weights, step * vectors + j);
            EACH(i, rows) sums[i * vectors + j] += left[i][step] * right;
        }
    }
    _Pragma("nounroll")
#else
    _Pragma("unroll 2")
#endif
    for (; lhs < end; lhs++, weights += step_bytes) {
        run right[MOST_VECTORS];
        EACH(j, vectors) right[j] = weights_at(weights, j);
        EACH(i, rows) EACH(j, vectors) sums[i * vectors + j] += lhs[lines[i]] * right[j];
    }
}

// The vectors in a row of `totals`, which also has whole tiles of rows.
INLINE int runs_of(int n) { return CEIL_DIV(n, N0) * VECTORS; }

// Adds the steps from `first` on of a product's k. The rows of lhs are `pitch` floats apart.
INLINE void add_products(local run *totals, local const float *lhs, int pitch, int rows, bytes weights, int n, int k,
                         int first, int depth) {
    const int runs = runs_of(n);
    DOWN(row, rows, M0) ACROSS(column, runs, VECTORS) {
        local run *to = totals + row * runs + column;
        int lines[M0];
        run sums[M0 * VECTORS];
        EACH(i, M0) lines[i] = min(row + i, rows - 1) * pitch;
        EACH(i, M0 * VECTORS) sums[i] = 0.0f;
        if (first) EACH(i, M0) EACH(j, VECTORS) sums[i * VECTORS + j] = to[i * runs + j];
        multiply(sums, M0, VECTORS, lhs, lines, PANEL(weights, column / VECTORS, N0, k) + (first + 1L) * N0 * WEIGHT_SIZE, depth);
        EACH(i, M0) EACH(j, VECTORS) to[i * runs + j] = sums[i * VECTORS + j];
    }
}

// Copies `count` elements of rows that lie `stride` bytes apart.
INLINE void stage_rows(local run *to, int runs, bytes from, long stride, int rows, int count) {
    DOWN(row, rows, 1) ACROSS(at, count, WIDTH) {
        to[row * runs + at / WIDTH] = read_run(from + row * stride + at * SIZE, count - at, LHS_ALIGN);
    }
}

#if SERIAL
INLINE sum_vector as_sums(run sums) {
#if INTEGER
    float lanes[WIDTH];
    Totals whole;
    SPLIT(lanes, sums);
    EACH(i, WIDTH) whole.parts[i] = lanes[i];
    return whole.whole;
#else
    return sums;
#endif
}
#endif

// Takes `count` channels from `first` on through the epilogue, to the rows of the output that are the box's places.
INLINE void finish_rows(Gemm g, local const run *sums, int runs, Box box, int first, int count) {
#if SERIAL
    typedef run loose_run __attribute__((aligned(4)));
#define SUMS_AT(pixel, at) as_sums(*(local const loose_run *)((local const float *)(sums + (pixel) * runs) + (at)))
    // The last vector overlaps the one before, but post-ops need theirs aligned.
    const int whole = /*POST_OPS true || */ IN_PLACE || count < WIDTH ? count / WIDTH * WIDTH : count;
    // Some pixels at a time, which share their bias and scales.
    DOWN(start, box.count, FINISHED_TOGETHER) {
        int pixels[FINISHED_TOGETHER], rows[FINISHED_TOGETHER];
        EACH(i, FINISHED_TOGETHER) pixels[i] = min(start + i, box.count - 1), rows[i] = place_of(box, pixels[i]);
        _Pragma("nounroll") for (int at = 0; at < whole; at += WIDTH) {
            const int from = min(at, whole - WIDTH);
            Finished finished[FINISHED_TOGETHER];
            EACH(i, FINISHED_TOGETHER) finished[i] = finished_lanes(g, rows[i], first + from, SUMS_AT(pixels[i], from));
            EACH(i, FINISHED_TOGETHER) if (start + i < box.count) store_finished(g, rows[i], first + from, finished[i]);
        }
    }
    if (whole < count) DOWN(pixel, box.count, 1) finish_edge(g, place_of(box, pixel), first + whole, SUMS_AT(pixel, whole));
#else
    DOWN(pixel, box.count, 1) ACROSS(at, count, WIDTH) {
        const run own = sums[pixel * runs + at / WIDTH];
        float lanes[WIDTH];
        SPLIT(lanes, own);
        store_sums(g, place_of(box, pixel), first + at, lanes, WIDTH);
    }
#endif
}

#if !INTEGER
// The epilogue, for a result that stays in the tile.
INLINE run finished_run(Gemm g, run sums, int row, int col) {
#if SERIAL
    if (col + WIDTH <= g.n) return finished_vector(g, row, col, sums);
#endif
    float lanes[WIDTH], finished[WIDTH];
    SPLIT(lanes, sums);
    finish_run(finished, lanes, WIDTH, g, row, col);
    return JOIN(finished);
}

INLINE void write_run(out_bytes to, run values, int valid) {
    float lanes[WIDTH];
    SPLIT(lanes, values);
    store_edge(to, lanes, WIDTH, valid, OUT_ALIGN);
}
#endif
