// A work-item's tile of M0 x N0 outputs, fed straight from global memory or an image: load, multiply, store.
// An operand's tile is [count][K0], of which a step uses the first `depth` columns.
//
// -DM0, -DN0, -DK0   the tile
// -DDOT_PRODUCT      for 8-bit operands: 0, or one of the DOT_ values below
// -DSIGNED           1 where those are signed
#include "gemm.h"

#define DOT_ARM 1
#define DOT_ARM_ACCUMULATE 2
#define DOT_KHR 3
#define DOT_DP4A 4

#define AS_QUAD PASTE(PASTE(as_, STORED), 4)
#if DOT_PRODUCT == DOT_ARM_ACCUMULATE && defined(cl_arm_integer_dot_product_accumulate_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define DOT(a, b, total) arm_dot_acc(AS_QUAD(a), AS_QUAD(b), total)
#elif DOT_PRODUCT == DOT_ARM && defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define DOT(a, b, total) ((total) + arm_dot(AS_QUAD(a), AS_QUAD(b)))
#elif DOT_PRODUCT == DOT_KHR && defined(cl_khr_integer_dot_product)
#if SIGNED
#define DOT(a, b, total) ((total) + dot_4x8packed_ss_int(a, b))
#else
#define DOT(a, b, total) ((total) + dot_4x8packed_uu_uint(a, b))
#endif
#elif DOT_PRODUCT == DOT_DP4A
INLINE int dp4a(uint a, uint b, int total) {
#if SIGNED
    __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
#else
    __asm__("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
#endif
    return total;
}
#define DOT(a, b, total) dp4a(a, b, total)
#endif

typedef struct {
    sum at[M0][N0];
#ifdef DOT
    int lhs_total[M0], rhs_total[N0];  // dot products take raw values; these take the zero points out at the end
#endif
} Sums;

INLINE void clear_sums(Sums *sums) {
    EACH(i, M0) EACH(j, N0) sums->at[i][j] = 0;
#ifdef DOT
    EACH(i, M0) sums->lhs_total[i] = 0;
    EACH(j, N0) sums->rhs_total[j] = 0;
#endif
}

// Loads `count` of a matrix's `extent` rows or columns, from `first` on. Those past the end hold no meaning.
INLINE void load_tile(real *tile, const int count, const int depth, const bool along_k, bytes matrix, long stride,
                      int first, int extent, int k, const int align) {
    if (along_k) {
        EACH(i, count) {
            load_run(tile + i * K0, depth, matrix + min(first + i, extent - 1) * stride + (long)k * SIZE, align);
        }
    } else {
        EACH(step, depth) {
            real line[MAX_RUN];
            load_edge(line, count, matrix + (k + step) * stride + (long)first * SIZE, extent - first, align);
            EACH(i, count) tile[i * K0 + step] = line[i];
        }
    }
}

#if RHS_IMAGE || LHS_IMAGE || OUT_IMAGE
constant sampler_t ZERO_OUTSIDE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

// `count` elements of line `y` from element `x` on; both are multiples of 4.
INLINE void load_pixels(real *to, const int count, read_only image2d_t image, int x, int y) {
    EACH(i, count / 4) {
#if NATIVE_HALF
        vstore4(read_imageh(image, ZERO_OUTSIDE, (int2)(x / 4 + i, y)), i, to);
#else
        vstore4(read_imagef(image, ZERO_OUTSIDE, (int2)(x / 4 + i, y)), i, to);
#endif
    }
}
#endif

#ifdef DOT
INLINE uint quad(const real *from) { return as_uint((PASTE(STORED, 4))(from[0], from[1], from[2], from[3])); }
#endif

INLINE void multiply_add(Sums *sums, const real *a, const real *b, const int depth, Epilogue e) {
#ifdef DOT
    if (depth % 4 == 0) {
        const uint ones = 0x01010101;
        EACH(step, depth / 4) {
            uint lhs[M0], rhs[N0];
            EACH(i, M0) lhs[i] = quad(a + i * K0 + 4 * step);
            EACH(j, N0) rhs[j] = quad(b + j * K0 + 4 * step) ^ e.rhs_flip;
            EACH(i, M0) EACH(j, N0) sums->at[i][j] = DOT(lhs[i], rhs[j], sums->at[i][j]);
            EACH(i, M0) sums->lhs_total[i] = DOT(lhs[i], ones, sums->lhs_total[i]);
            EACH(j, N0) sums->rhs_total[j] = DOT(rhs[j], ones, sums->rhs_total[j]) - 4 * e.rhs_zero;
        }
        return;
    }
#endif
    EACH(step, depth) EACH(i, M0) EACH(j, N0) {
#if INTEGER
        sums->at[i][j] += (a[i * K0 + step] - e.lhs_zero) * ((real)(b[j * K0 + step] ^ e.rhs_flip) - e.rhs_zero);
#else
        sums->at[i][j] += a[i * K0 + step] * b[j * K0 + step];
#endif
    }
}

INLINE void settle_sums(Sums *sums, Epilogue e) {
#ifdef DOT
    // Unsigned, since the terms may wrap around where the result does not.
    EACH(i, M0) EACH(j, N0) {
        sums->at[i][j] -= (uint)e.rhs_zero * sums->lhs_total[i] + (uint)e.lhs_zero * sums->rhs_total[j];
    }
#endif
}
