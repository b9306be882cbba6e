// Matmul for CPUs. A work-item takes a block of the output. For each BLOCK_K steps it packs rhs into panels that stay
// in the L2 cache, and runs M0 rows of lhs at a time past them from L1. Between blocks of K the sums wait in
// `carried`, which may be `out`.
//
// -DM0, -DN0             the register tile; N0 is a multiple of WIDTH
// -DBLOCK_N, -DBLOCK_K   the packed block of rhs: multiples of N0 and of WIDTH
// -DPREPACKED            1 where rhs is the output of pack_rhs
#include "cpu/endings.h"

#define VECTORS (N0 / WIDTH)
#define PANEL (BLOCK_K * VECTORS)
#define PREFETCH_STEPS 32  // fewer are over before anything would arrive
// Packed lhs keeps its orientation, so packing it is a plain copy.
#define LHS_LINE (M0 <= 8 ? 8 : 16)
#define LHS_PITCH (BLOCK_K + WIDTH)
#define LHS_AT(i, step) (ADJ_LHS ? (step) * LHS_LINE + (i) : (i) * LHS_PITCH + (step))
#define LHS_LANES (ADJ_LHS ? BLOCK_K * LHS_LINE : M0 * LHS_PITCH)

#if PREPACKED
#define PACKED global
#else
#define PACKED local
#endif

// Packs `depth` steps of `cols` columns as panels [step][N0], `pitch` vectors apart, with zeros past the edge.
INLINE void pack_panels(PACKED vector *to, long pitch, Gemm g, int col, int cols, int k, int depth) {
    const int vectors = CEIL_DIV(cols, N0) * VECTORS;
#if ADJ_RHS
    for (int j = 0; j < vectors; j++) {
        for (int step = 0; step < depth; step += WIDTH) {
            vector square[WIDTH];
            EACH(i, WIDTH) {
                const bytes line = g.rhs + min(col + j * WIDTH + i, g.n - 1) * g.rhs_stride + (long)(k + step) * SIZE;
                square[i] = load_vector_edge(line, depth - step);
            }
            transpose(square);
            EACH(i, WIDTH) to[j / VECTORS * pitch + (long)(step + i) * VECTORS + j % VECTORS] = square[i];
        }
    }
#else
    for (int step = 0; step < depth; step++) {
        const bytes line = g.rhs + (k + step) * g.rhs_stride + (long)col * SIZE;
        for (uint j = 0; j < vectors; j++) {
            PREFETCH(line + 4 * g.rhs_stride + j * WIDTH * SIZE);
            to[j / VECTORS * pitch + (long)step * VECTORS + j % VECTORS] =
                load_vector_edge(line + j * WIDTH * SIZE, cols - (int)j * WIDTH);
        }
    }
#endif
}

INLINE void copy_run(lane *to, bytes from, int count) {
    int at = 0;
    for (; at + WIDTH <= count; at += WIDTH) *(loose_vector *)(to + at) = load_vector(from + at * SIZE);
    if (at && at < count) *(loose_vector *)(to + count - WIDTH) = load_vector(from + (count - WIDTH) * SIZE);
    else for (; at < count; at++) to[at] = load_one(from + at * SIZE);
}

#if WINDOW
// Where pixels lie side by side, a run may go on along the window's row. That matters with few channels.
INLINE int pixels_in_run(Gemm g, Corner corner, Tap tap) {
    if (KW == 1 || DILATION_X > 1 || g.lhs_stride != (long)g.window.channels.value * SIZE) return 1;
    const int x = corner.x + tap.x;
    return min(KW - tap.x, x < 0 ? -x : x < g.window.width ? g.window.width - x : KW);
}
#endif

INLINE void pack_lhs(lane *to, Gemm g, int row, int k, int depth) {
#if WINDOW
    for (int i = 0; i < M0; i++) {
        const Corner corner = corner_of(g, min(row + i, g.m - 1));
        for (int step = 0, count; step < depth; step += count) {
            const Tap tap = tap_of(g, k + step);
            count = min(depth - step, pixels_in_run(g, corner, tap) * g.window.channels.value - tap.channel);
            if (inside(g, corner, tap)) {
                copy_run(to + LHS_AT(i, step), corner.at + tap.offset, count);
            } else {
                for (int at = 0; at < count; at++) to[LHS_AT(i, step + at)] = PADDING(g);
            }
        }
    }
#elif ADJ_LHS
    for (int step = 0; step < depth; step++) {
        const bytes line = g.lhs + (k + step) * g.lhs_stride + (long)row * SIZE;
        PREFETCH(line + 2 * LHS_LINE * SIZE);
        load_edge(to + LHS_AT(0, step), LHS_LINE, line, g.m - row, 1);
    }
#else
    for (int i = 0; i < M0; i++) {
        copy_run(to + LHS_AT(i, 0), g.lhs + min(row + i, g.m - 1) * g.lhs_stride + (long)k * SIZE, depth);
    }
#endif
}

#if INTEGER
#include "cpu/packed_integers.h"
#else
#define HALVES 1
#define PACKED_FLIP 0
#define PANELS PACKED
#define STEPS_AT_ONCE 4
INLINE void add_row(sum_vector *sums, const lane *a, const vector *b) { EACH(j, VECTORS) sums[j] += *a * b[j]; }
#endif

// Where a pointer is just an address, lanes that need no conversion are read where they lie.
#if FLAT_MEMORY && !ADJ_LHS && !HALF && !BFLOAT && HALVES == 1 && !PACKED_FLIP
#define UNPACKED 1
#else
#define UNPACKED 0
#endif

// The steps of M0 rows, as runs that lie together in each. `room` has packed rows, or else a run of padding.
typedef struct { const lane *rows[M0]; long steps; } Run;
typedef struct {
    lane room[UNPACKED ? BLOCK_K : HALVES * LHS_LANES] __attribute__((aligned(64)));
    Run runs[UNPACKED && WINDOW ? BLOCK_K : 1];
} Strip;

INLINE void open_rows(Strip *strip, Gemm g, int row, int k, int depth) {
#if UNPACKED && WINDOW
    Corner corners[M0];
    EACH(i, M0) corners[i] = corner_of(g, min(row + i, g.m - 1));
    Run *run = strip->runs;
    _Pragma("nounroll") for (int step = 0; step < depth; step += run++->steps) {
        const Tap tap = tap_of(g, k + step);
        int pixels = KW;
        EACH(i, M0) pixels = min(pixels, pixels_in_run(g, corners[i], tap));
        run->steps = min(depth - step, pixels * g.window.channels.value - tap.channel);
        EACH(i, M0) run->rows[i] = inside(g, corners[i], tap) ? (const lane *)(size_t)(corners[i].at + tap.offset) : strip->room;
    }
#elif UNPACKED
    EACH(i, M0) strip->runs->rows[i] = (const lane *)(size_t)(g.lhs + min(row + i, g.m - 1) * g.lhs_stride) + k;
#else
    pack_lhs(strip->room, g, row, k, depth);
#if INTEGER
    adapt_lhs(strip->room, depth);
#endif
#endif
}

INLINE void take_step(sum_vector sums[M0][VECTORS], const lane *const *rows, PANELS const vector *b, long step) {
    EACH(part, HALVES) {
        vector right[VECTORS];
        EACH(j, VECTORS) right[j] = b[part * PANEL + step * VECTORS + j];
        EACH(i, M0) add_row(sums[i], rows[i] + part * LHS_LANES + LHS_AT(0, step), right);
    }
}

typedef sum_vector loose_sums __attribute__((aligned(4)));
typedef struct { out_bytes at; long stride; } Carried;
#define CARRIED(carried, row, col) ((carried).at + (row) * (carried).stride + (long)(col) * 4)

// For the last columns, which fill no vector.
static void store_edge_sums(Gemm g, Carried carried, const sum_vector *column, int row, int col, bool first, bool last) {
    _Pragma("nounroll") for (int i = 0; i < min(M0, g.m - row); i++) {
        global sum *waiting = (global sum *)CARRIED(carried, row + i, col);
        Totals total = {column[i]};
        if (!first) EACH_LANE(place, g.n - col) total.parts[place] += waiting[place];
        if (PARTIAL || !last) EACH_LANE(place, g.n - col) waiting[place] = total.parts[place];
        else finish_edge(g, row + i, col, total.whole);
    }
}

// A column of vectors at a time, whose rows share their bias and scales. A row past the last reads the last's.
INLINE void store_tile(Gemm g, Carried carried, sum_vector tile[VECTORS][M0], int row, int col, bool first, bool last) {
    int rows[M0], j = 0;
    EACH(i, M0) rows[i] = min(row + i, g.m - 1);
    _Pragma("nounroll") for (; j < VECTORS && col + WIDTH <= g.n; j++, col += WIDTH) {
        sum_vector total[M0];
        EACH(i, M0) total[i] = tile[j][i];
        if (!first) EACH(i, M0) total[i] += *(global loose_sums *)CARRIED(carried, rows[i], col);
        if (PARTIAL || !last) {
            EACH(i, M0) if (row + i < g.m) *(global loose_sums *)CARRIED(carried, rows[i], col) = total[i];
            continue;
        }
        Finished finished[M0];
        EACH(i, M0) finished[i] = finished_lanes(g, rows[i], col, total[i]);
        EACH(i, M0) if (row + i < g.m) store_finished(g, rows[i], col, finished[i]);
    }
    if (j < VECTORS && col < g.n) store_edge_sums(g, carried, tile[j], row, col, first, last);
}

// Meanwhile it asks for the memory from `coming` on, `pace` bytes for each STEPS_AT_ONCE.
INLINE void multiply_panel(Gemm g, Carried carried, const Strip *strip, PANELS const vector *b, const sum_vector *start,
                           int row, int col, int k, int depth, bytes coming, long pace) {
    const bool first = k == g.k_begin, last = k + depth == g.k_end;
    sum_vector sums[M0][VECTORS];
    EACH(i, M0) EACH(j, VECTORS) sums[i][j] = INTEGER ? start[j] : 0;
    if (depth >= PREFETCH_STEPS) EACH(i, M0) {
        if (!last) EACH(line, CEIL_DIV(N0, 16)) PREFETCH(CARRIED(carried, row + i, col + 16 * line));
        if (last /*POST_OPS && KEEPS_PRODUCT */) EACH(line, CEIL_DIV(N0 * RESULT_SIZE, 64)) {
            PREFETCH(g.out + (row + i) * g.out_stride + (long)col * RESULT_SIZE + 64 * line);
        }
#if RESIDUAL_ALIGN
        if (last) EACH(line, CEIL_DIV(N0 * SIZE, 64)) {
            PREFETCH(g.residual + (row + i) * g.residual_stride + (long)col * SIZE + 64 * line);
        }
#endif
    }
    const Run *run = strip->runs;
    long steps_left = depth;
    _Pragma("nounroll") do {
        const lane *rows[M0];
        EACH(i, M0) rows[i] = UNPACKED ? run->rows[i] : strip->room + LHS_AT(i, 0);
        const long steps = UNPACKED && WINDOW ? run++->steps : depth;
        long step = 0;
        _Pragma("nounroll") for (; step + STEPS_AT_ONCE <= steps; step += STEPS_AT_ONCE, coming += pace) {
            if (PREPACKED) PREFETCH(coming);
            EACH(more, STEPS_AT_ONCE) take_step(sums, rows, b, step + more);
        }
        _Pragma("nounroll") for (; step < steps; step++) take_step(sums, rows, b, step);
        b += steps * VECTORS, steps_left -= steps;
    } while (UNPACKED && WINDOW && steps_left);

    // Columns are not unrolled, which keeps the epilogue's code short.
    sum_vector tile[VECTORS][M0];
    EACH(i, M0) EACH(j, VECTORS) tile[j][i] = sums[i][j];
    store_tile(g, carried, tile, row, col, first, last);
}

// The rows that come next arrive during the products: each of `parts` calls asks for its share.
INLINE void prefetch_lhs(Gemm g, int row, int k, int depth, int part, int parts) {
#if !WINDOW && !ADJ_LHS
    for (int i = part; depth >= PREFETCH_STEPS && i < M0; i += parts) {
        for (int at = 0; at < depth * SIZE; at += 64) PREFETCH(g.lhs + (row + i) * g.lhs_stride + (long)k * SIZE + at);
    }
#endif
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void matmul_packed(GEMM_ARGS, int block_m, MATRIX_ARGS(out_bytes, sums)) {
    const int first_col = get_group_id(0) * BLOCK_N, first_row = get_group_id(1) * block_m, layer = get_group_id(2);
    OPEN_GEMM(g, layer);
    const int cols = min(BLOCK_N, n - first_col), end_row = min(first_row + block_m, m), panels = CEIL_DIV(cols, N0);
    const Carried carried = {sums + sums_offset + layer * sums_batch, sums_stride};
    Strip strip;
#if UNPACKED && WINDOW
    for (int at = 0; at < min(BLOCK_K, KW * channels); at++) strip.room[at] = PADDING(g);
#endif
    sum_vector starts[INTEGER ? BLOCK_N / WIDTH : 1];
#if !PREPACKED || HALVES > 1
    local vector room[BLOCK_N / N0 * HALVES * PANEL];
#endif
    // Each tile of rows asks for its share of the packed weights that come next, which a model finds in no cache.
    const long share = CEIL_DIV(N0 * 4 * STEPS_AT_ONCE, CEIL_DIV(end_row - first_row, M0));

    for (int at = g.k_begin; at < g.k_end; at += BLOCK_K) {
        const int depth = min(BLOCK_K, g.k_end - at);
#if PREPACKED
        const long packed_pitch = g.rhs_stride / sizeof(vector);
        global const vector *packed = (global const vector *)g.rhs + first_col / N0 * packed_pitch + (long)at * VECTORS;
        // After the last block, this core will most likely take the next work-group.
        const long onward = first_col + BLOCK_N < n ? BLOCK_N / N0 * g.rhs_stride
                                                    : (end_row < m ? 0 : rhs_batch) - first_col / N0 * g.rhs_stride;
        const bytes next = (bytes)packed + (at + depth < g.k_end ? BLOCK_K * N0 * 4 : onward - (at - g.k_begin) * (N0 * 4L));
#else
        const long packed_pitch = HALVES * PANEL;
        local vector *packed = room;
        const bytes next = g.rhs;
        pack_panels(packed, packed_pitch, g, first_col, cols, at, depth);
#endif
#if HALVES > 1
        local vector *block = room;
        const long pitch = HALVES * PANEL;
        for (int panel = 0; panel < panels; panel++) widen_panel(block + panel * pitch, packed + panel * packed_pitch, depth);
#else
        PANELS const vector *block = packed;
        const long pitch = packed_pitch;
#endif
#if INTEGER
        for (int panel = 0; panel < panels; panel++) first_sums(starts + panel * VECTORS, block + panel * pitch, depth);
#endif
        bytes coming = next;
        for (int row = first_row; row < end_row; row += M0, coming += share * (depth / STEPS_AT_ONCE)) {
            open_rows(&strip, g, row, at, depth);
            for (int panel = 0; panel < panels; panel++) {
                prefetch_lhs(g, row + M0, at, depth, panel, panels);
                multiply_panel(g, carried, &strip, block + panel * pitch, starts + INTEGER * panel * VECTORS, row,
                               first_col + panel * N0, at, depth, coming + panel * g.rhs_stride, share);
            }
        }
    }
}

#if PREPACKED
// Packs constant weights once, a panel for each work-item, into `out`.
kernel void pack_rhs(GEMM_ARGS) {
    const int panel = get_global_id(0), layer = get_global_id(1);
    OPEN_GEMM(g, layer);
    pack_panels((global vector *)(g.out + panel * g.out_stride), 0, g, panel * N0, min(N0, n - panel * N0), 0, k);
}
#endif
