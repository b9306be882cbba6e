// The transforms of Winograd's F(PATCH x PATCH, 3 x 3), around a batch of SIDE x SIDE float32 matrix products.
// The transformed tensors are [SIDE * SIDE][patch or filter][channel].
//
// -DPATCH   output pixels down and across a patch: 2 or 4
// -DRUN     channels for each work-item; it divides the channels and the filters
#include "gemm/gemm.h"

#define SIDE (PATCH + 2)

// A CPU's compiler does not make vectors of the transforms by itself.
#if RUN == 1
#define RUN_OF(T) T
#else
#define RUN_OF(T) PASTE(T, RUN)
#endif
typedef RUN_OF(float) run;

// Declares an array with the lanes of a vector, and makes a run of one.
#define SPLIT_1(to, v) to[0] = (v)
#define SPLIT_2(to, v) to[0] = (v).x, to[1] = (v).y
#define SPLIT_4(to, v) SCATTER4(to, v)
#define SPLIT_8(to, v) SCATTER4(to, (v).lo), SCATTER4(to + 4, (v).hi)
#define LANES(T, name, count, v) T name[count]; PASTE(SPLIT_, count)(name, v)
#define JOIN_1(from) from[0]
#define JOIN_2(from) from[0], from[1]
#define JOIN_4(from) GATHER4(from)
#define JOIN_8(from) GATHER4(from), GATHER4(from + 4)
#define JOIN(from) (run)(PASTE(JOIN_, RUN)(from))

// Each transforms, in place, the line of values that lie `s` apart from `v` on.
#if PATCH == 2
INLINE void spread_input(run *v, const int s) {
    const run a = v[0], b = v[s], c = v[2 * s], d = v[3 * s];
    v[0] = a - c, v[s] = b + c, v[2 * s] = c - b, v[3 * s] = b - d;
}
INLINE void spread_weights(run *v, const int s) {
    const run b = v[s], c = v[2 * s], ends = v[0] + c;
    v[s] = 0.5f * (ends + b), v[2 * s] = 0.5f * (ends - b), v[3 * s] = c;
}
INLINE void gather_output(run *v, const int s) {
    const run b = v[s], c = v[2 * s];
    v[0] += b + c, v[s] = b - c - v[3 * s];
}
#else
INLINE void spread_input(run *v, const int s) {
    const run a = v[0], b = v[s], c = v[2 * s], d = v[3 * s], e = v[4 * s], f = v[5 * s];
    v[0] = 4.0f * a - 5.0f * c + e, v[5 * s] = 4.0f * b - 5.0f * d + f;
    v[s] = (e - 4.0f * c) + (d - 4.0f * b), v[2 * s] = (e - 4.0f * c) - (d - 4.0f * b);
    v[3 * s] = (e - c) + 2.0f * (d - b), v[4 * s] = (e - c) - 2.0f * (d - b);
}
INLINE void spread_weights(run *v, const int s) {
    const run a = v[0], b = v[s], c = v[2 * s];
    v[0] = 0.25f * a, v[5 * s] = c;
    v[s] = (a + c + b) * (-1.0f / 6), v[2 * s] = (a + c - b) * (-1.0f / 6);
    v[3 * s] = (a + 4.0f * c + 2.0f * b) * (1.0f / 24), v[4 * s] = (a + 4.0f * c - 2.0f * b) * (1.0f / 24);
}
INLINE void gather_output(run *v, const int s) {
    const run near = v[s] + v[2 * s], near_gap = v[s] - v[2 * s];
    const run far = v[3 * s] + v[4 * s], far_gap = v[3 * s] - v[4 * s];
    v[0] += near + far, v[s] = near_gap + 2.0f * far_gap;
    v[2 * s] = near + 4.0f * far, v[3 * s] = near_gap + 8.0f * far_gap + v[5 * s];
}
#endif

#define AT(y, x) ((y) * SIDE + (x))
#define TRANSFORM(line, v, columns, rows) \
    EACH(x, columns) line(v + AT(0, x), AT(1, 0)); \
    EACH(y, rows) line(v + AT(y, 0), AT(0, 1));
#define LOOP(i, count) _Pragma("nounroll") for (int i = 0; i < (count); i++)
#include "conv/winograd_accuracy.h"

// `count` patches or filters of `runs` runs each; declares this work-item's `item` and first `channel`.
#define TRANSFORM_ARGS \
    , global run *planes, global float *scales, global float *energies, int count, DIVISOR_ARGS(runs), \
    int patches_y, int patches_x
#define OPEN_ITEM \
    const Divisor per_item = DIVISOR(runs); \
    if (get_global_id(0) >= count * runs) return; \
    const int id = get_global_id(0), item = divide(id, per_item), channel = (id - item * runs) * RUN; \
    const int image = item / (patches_y * patches_x); \
    const int first_y = item / patches_x % patches_y * PATCH, first_x = item % patches_x * PATCH; \
    run v[SIDE * SIDE]; \
    OPEN_GEMM(g, 0)
#define PLANE(i) planes[(long)(i) * count * runs + id]
#define STORE_PLANES \
    global run *plane = planes + id; \
    EACH(y, SIDE) EACH(x, SIDE) *plane = v[AT(y, x)], plane += (long)count * runs

kernel void winograd_input(GEMM_ARGS TRANSFORM_ARGS) {
    OPEN_ITEM;
    const Corner corner = corner_of(g, (image * out_height + first_y) * out_width + first_x);
    EACH(y, SIDE) EACH(x, SIDE) {
        const Tap tap = {y * lhs_y + x * lhs_stride + channel * SIZE, y, x, channel, 0};
        v[AT(y, x)] = 0.0f;
        if (inside(g, corner, tap)) v[AT(y, x)] = read_run(corner.at + tap.offset, LHS_ALIGN);
    }
    TRANSFORM(spread_input, v, SIDE, SIDE)
    STORE_PLANES;
    note_energies(energies + (long)item * (SIDE * SIDE), scales, g, corner, channel / RUN, runs);
}

kernel void winograd_weights(GEMM_ARGS TRANSFORM_ARGS) {
    OPEN_ITEM;
    EACH(y, 3) EACH(x, 3) {
        const bytes weights = g.rhs + item * rhs_stride + ((y * 3 + x) * channels + channel) * SIZE;
        v[AT(y, x)] = read_run(weights, RHS_ALIGN);
    }
    TRANSFORM(spread_weights, v, 3, SIDE)
    STORE_PLANES;
    note_scales(scales, g, item, channel);
}

// One output by the definition. A NaN ends the sum, which keeps a tensor that is full of them quick.
INLINE float direct_sum(Gemm g, int pixel, int filter) {
    const int channels = g.window.channels.value;
    const Corner corner = corner_of(g, pixel);
    bytes weights = g.rhs + filter * g.rhs_stride;
    float total = 0;
    _Pragma("nounroll") for (int position = 0; position < 9 && total == total; position++, weights += channels * SIZE) {
        const Tap tap = tap_at(g, position, 0);
        const bool present = inside(g, corner, tap);
        run sums = 0.0f;
        for (int at = 0; at < channels * SIZE; at += RUN * SIZE) {
            const run inputs = present ? read_run(corner.at + tap.offset + at, LHS_ALIGN) : (run)0.0f;
            sums += inputs * read_run(weights + at, RHS_ALIGN);
        }
        total += lane_sum(sums);
    }
    return total;
}

// Replaces those of a pixel's sums that cannot be trusted. A window of zeros gives zeros, if the weights are finite.
INLINE void mend(global run *sums, run_bits needed, float energy, run filter_scales, Gemm g, int pixel, int filter) {
    if (energy == 0 && all_within(needed, INFINITE_BITS)) {
        *sums = 0.0f;
        return;
    }
    const run_bits size = larger_bits(expected_size(energy, filter_scales), output_size(*sums));
    const run_bits signs = ((size - needed) | (INFINITE_BITS - needed)) >> 31;  // of the differences
    LANES(uint, spoilt, RUN, signs);
    uint lanes = 0;
    EACH(c, RUN) lanes |= spoilt[c] << c;
    if (lanes == 0) return;
    LOOP(c, RUN) if (lanes >> c & 1) ((global float *)sums)[c] = direct_sum(g, pixel, filter + c);
}

kernel void winograd_output(GEMM_ARGS TRANSFORM_ARGS) {
    OPEN_ITEM;
    const int rows = out_height - first_y, columns = out_width - first_x;
    global const float *pixel_energies = energies + (long)item * (SIDE * SIDE);
    const Range windows = window_range(pixel_energies, rows, columns);
    global const run *plane = planes + id;
    EACH(y, SIDE) EACH(x, SIDE) v[AT(y, x)] = *plane, plane += (long)count * runs;
    const run_bits needed = trusted_size(v, windows);
    TRANSFORM(gather_output, v, SIDE, PATCH)

    // The transforms spread an infinity, a NaN or a large value's rounding errors over its patch. The outputs that this
    // would spoil are computed again from the operands.
    const run filter_scales = scales[g.n + channels] * *(global const run *)(scales + channel);
    const run_bits expected = expected_size(windows.least, filter_scales);
    if (!all_within(needed, expected) && !all_within(needed, larger_bits(expected, least_output(v, rows, columns)))) {
        // A loop cannot index registers, so it works in this work-item's part of the planes, which is free now.
        EACH(y, PATCH) EACH(x, PATCH) PLANE(AT(y, x)) = v[AT(y, x)];
        LOOP(y, min(rows, PATCH)) LOOP(x, min(columns, PATCH)) {
            const int pixel = (image * out_height + first_y + y) * out_width + first_x + x;
            const float energy = window_energy(pixel_energies + AT(y, x));
            mend(&PLANE(AT(y, x)), needed, energy, filter_scales, g, pixel, channel);
            const run mended = PLANE(AT(y, x));
            LANES(float, sums, RUN, mended);
            store_sums(g, pixel, channel, sums, RUN);
        }
        return;
    }
    // All are finished before any is stored, so that the bias is read once.
    int pixels[PATCH][PATCH];
    float finished[PATCH][PATCH][RUN];
    EACH(y, PATCH) EACH(x, PATCH) {
        const bool present = first_y + y < out_height && first_x + x < out_width;
        pixels[y][x] = present ? (image * out_height + first_y + y) * out_width + first_x + x : g.m;
        LANES(float, sums, RUN, v[AT(y, x)]);
        finish_run(finished[y][x], sums, RUN, g, pixels[y][x], channel);
    }
    EACH(y, PATCH) EACH(x, PATCH) {
        const out_bytes to = g.out + pixels[y][x] * g.out_stride + channel * SIZE;
        /*POST_OPS if (pixels[y][x] < g.m) store_post_ops(g, pixels[y][x], channel, finished[y][x], RUN);
        if (KEEPS_PRODUCT) */
        if (pixels[y][x] < g.m) store_run(to, finished[y][x], RUN, OUT_ALIGN);
    }
}
