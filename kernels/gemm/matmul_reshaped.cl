// Matmul with one register tile for each work-item, on operands that the host has laid out for it: lhs lies along K,
// and rhs is [k][n] with rows of whole tiles. So the loop has no edges, and needs one step of rhs at a time.
// For 8-bit operands an element is a word of four steps, and a product is a dot product.
//
// -DM0, -DN0, -DK0   outputs down and across, and reduction steps at a time. N0 is a multiple of 4
// -DRHS_IMAGE        1 to read rhs through an image that has its matrices one below the other
// -DWHOLE_STEPS      1 where K0 divides the steps that lie together in lhs
// -DLAYERED          0 with one matrix and one slice of K, whose addresses then take no registers
// -DSHORT_SUMS       1 where sums in half have K0 terms, and are then added in float32
// -DOWN_BIAS         1 to add the bias here, four channels at a time and once for all rows, with -DBIAS_ALIGN
// -DOFFSET           for a convolution, int or long: what holds the place of every element of the input
#include "gemm/gemm.h"
#include "gemm/buffer_image.h"

#if INTEGER
#include "gemm/dot_product.h"
typedef uint4 real4;
typedef int4 sum4;
#define read_pixel read_imageui
#elif NATIVE_HALF
typedef half4 real4;
#if SHORT_SUMS
typedef float4 sum4;
#else
typedef half4 sum4;
#endif
#define read_pixel read_imageh
#else
typedef float4 real4, sum4;
#define read_pixel read_imagef
#endif

#if RHS_IMAGE
#define IMAGE_ARGS , read_only image2d_t rhs_image, int image_lines LHS_ARGS
#define IMAGE , rhs_image, image_lines LHS_PASSED
typedef int2 Line;
#else
#define IMAGE_ARGS LHS_ARGS
#define IMAGE LHS_PASSED
typedef bytes Line;
#endif
#define TAIL (LHS_IMAGE ? 4 : 1)

// A work-item's columns of one step of rhs. Moves `line` on to the next.
INLINE void load_line(real4 *to, Line *line, Gemm g IMAGE_ARGS) {
#if RHS_IMAGE
    EACH(j, N0 / 4) to[j] = read_pixel(rhs_image, *line + (int2)(j, 0));
    *line += (int2)(0, 1);
#else
    real values[N0];
    load_run(values, N0, *line, RHS_ALIGN);
    EACH(j, N0 / 4) to[j] = (real4)(GATHER4(values + 4 * j));
    *line += g.rhs_stride;
#endif
}

#if INTEGER
INLINE sum4 multiply_add(real a, real4 b, sum4 total) {
    const uint left = shifted(a);
    return (sum4)(dot_product(left, b.x, total.x), dot_product(left, b.y, total.y),
                  dot_product(left, b.z, total.z), dot_product(left, b.w, total.w));
}
#else
INLINE real4 multiply_add(real a, real4 b, real4 total) { return a * b + total; }
#endif

// The next steps of a row, or a convolution's padding if it is not `present`.
INLINE void load_steps(real *to, const int depth, Place from, int present, Gemm g LHS_ARGS) {
    LOAD_LHS(to, depth, from);
    if (WINDOW) EACH(step, depth) to[step] = present ? to[step] : (real)PADDING(g);
}

INLINE void take_steps(sum4 sums[M0][N0 / 4], Gemm g, Place *rows, const int *present, Line *line,
                       const int depth IMAGE_ARGS) {
    real a[M0][K0];
    EACH(i, M0) load_steps(a[i], depth, rows[i], present[i], g LHS_PASSED), rows[i] += depth * SIZE / PLACE_BYTES;
#if NATIVE_HALF && SHORT_SUMS
    half4 parts[M0][N0 / 4];
#endif
    EACH(step, depth) {
        real4 b[N0 / 4];
        load_line(b, line, g IMAGE);
#if NATIVE_HALF && SHORT_SUMS
        EACH(j, N0 / 4) EACH(i, M0) parts[i][j] = step ? multiply_add(a[i][step], b[j], parts[i][j]) : a[i][0] * b[j];
        if (step == depth - 1) EACH(j, N0 / 4) EACH(i, M0) sums[i][j] += convert_float4(parts[i][j]);
#else
        EACH(j, N0 / 4) EACH(i, M0) sums[i][j] = multiply_add(a[i][step], b[j], sums[i][j]);
#endif
    }
}

// `count` steps that lie together in lhs. Returns how many are left: 0, but no compiler knows that.
INLINE int take_run(sum4 sums[M0][N0 / 4], Gemm g, Place *rows, const int *present, int count, Line *line IMAGE_ARGS) {
    _Pragma("nounroll") for (; count >= K0; count -= K0) take_steps(sums, g, rows, present, line, K0 IMAGE);
#if !WHOLE_STEPS
    _Pragma("nounroll") for (; count > 0; count -= TAIL) take_steps(sums, g, rows, present, line, TAIL IMAGE);
#endif
    return count;
}

#if WINDOW
// The pixel that a row reads at a tap. In the padding its offset may wrap around.
typedef struct { unsigned OFFSET offset; int y, x; } Pixel;

INLINE void move_pixels(Pixel *pixels, int down, int across, Gemm g) {
    const unsigned OFFSET step = down * g.window.y_stride + across * g.lhs_stride;
    EACH(i, M0) pixels[i].offset += step, pixels[i].y += down, pixels[i].x += across;
}
#endif

kernel void matmul_reshaped(GEMM_ARGS IMAGE_ARGS) {
    const int col = get_global_id(0) * N0, row = get_global_id(1) * M0, layer = LAYERED ? get_global_id(2) : 0;
    if (row >= m || col >= n) return;
    OPEN_GEMM(g, layer);

    sum4 sums[M0][N0 / 4];
    EACH(i, M0) EACH(j, N0 / 4) sums[i][j] = 0;
#if RHS_IMAGE
    Line line = (int2)(col / 4, batch * image_lines + g.k_begin);
#else
    Line line = g.rhs + g.k_begin * g.rhs_stride + (long)col * SIZE;
#endif

    // Rows past the end repeat another.
    Place rows[M0];
    int present[M0];
#if WINDOW
    const bytes input = lhs + lhs_offset;
    Pixel pixels[M0];
    EACH(i, M0) {
        const Corner corner = corner_of(g, row + i < m ? row + i : row);
        pixels[i].offset = corner.at - input, pixels[i].y = corner.y, pixels[i].x = corner.x;
    }
    const Tap first = tap_of(g, g.k_begin);
    move_pixels(pixels, first.y, first.x, g);
    int remaining = g.k_end - g.k_begin, channel = first.channel, x = first.x;
    _Pragma("nounroll") while (remaining > 0) {
        const int count = min(channels - channel, remaining);
        EACH(i, M0) {  // in the padding a row loads the input's first pixel, so that no load waits for a branch
            present[i] = ((uint)pixels[i].y < (uint)height) & ((uint)pixels[i].x < (uint)width);
            rows[i] = PLACE(input) + ((present[i] ? (OFFSET)pixels[i].offset : 0) + channel * SIZE) / PLACE_BYTES;
        }
        remaining -= count, channel = 0, x += DILATION_X;
        move_pixels(pixels, 0, DILATION_X, g);
        if (x == KW * DILATION_X) move_pixels(pixels, DILATION_Y, -KW * DILATION_X, g), x = 0;
        take_run(sums, g, rows, present, count, &line IMAGE);
    }
#else
    EACH(i, M0) rows[i] = PLACE(g.lhs + min(row + i, m - 1) * g.lhs_stride + (long)g.k_begin * SIZE), present[i] = 1;
    const int remaining = take_run(sums, g, rows, present, g.k_end - g.k_begin, &line IMAGE);
#endif

    {  // With that 0 added, nothing that the stores need is computed early and kept in registers through the loops.
        OPEN_GEMM(own, layer + (LAYERED ? remaining : 0));
#if OWN_BIAS
        EACH(j, N0 / 4) {
            real four[4];
            const int at = col + 4 * j;
            load_edge(four, 4, own.epilogue.bias + ((long)own.first_channel + at) * SIZE, n - at, BIAS_ALIGN);
            EACH(i, M0) sums[i][j] += (float4)(GATHER4(four));
        }
#endif
        EACH(j, N0 / 4) EACH(i, M0) {
            sum four[4];
            SCATTER4(four, sums[i][j]);
            store_sums(own, row + remaining + i, col + 4 * j, four, 4);
        }
    }
}
