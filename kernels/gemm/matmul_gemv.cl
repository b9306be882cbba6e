// Matmul with few rows or few columns, at the speed of memory: the work-items of a group share the reduction.
//
// -DM0, -DN0, -DK0   a work-item's register tile
// -DGROUP_K          work-items along K: a power of two
// -DGROUP_WIDE       work-items along the longer of M and N
// -DWIDE_M           1 where that is M
// -DSUBGROUPS        set to add within sub-groups where neighbours lie along K, and else to share the thin operand
// -DSHORT_OFFSETS    set for the loop of gemv_offsets.h, with -DLAYERED, which is 0 for one matrix and one slice of K
#include "gemm/register_tile.h"

#define THREADS (GROUP_K * GROUP_WIDE)
// Neighbouring work-items read neighbouring bytes of the large operand.
#define K_FIRST (WIDE_M ? !ADJ_LHS : ADJ_RHS)

#if SUBGROUPS
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
// Only the built kernel knows a sub-group's size. One that does not divide `neighbours` leaves each member alone.
#define TOGETHER(neighbours) ((neighbours) % get_max_sub_group_size() ? 1 : (int)get_max_sub_group_size())
#define MEMBER (int)get_sub_group_local_id()
#define OWN_ID (int)(get_sub_group_id() * get_max_sub_group_size() + MEMBER)
#else
#define SUBGROUPS 0
#define TOGETHER(neighbours) 1
#define MEMBER 0
#define OWN_ID get_local_id(0)
#endif
#define ADDERS (K_FIRST ? TOGETHER(GROUP_K) : 1)
#define SHARERS (K_FIRST ? 1 : TOGETHER(GROUP_WIDE))
#if INTEGER
typedef uint passed;
#else
typedef float passed;
#endif

#if SHORT_OFFSETS
#include "gemm/gemv_offsets.h"
#else
#define IMAGE_ARGS
#define LAYERED 1
#endif

// Takes `depth` steps from `first` on, and from each place after it that the other work-items leave, up to `end`.
#define TAKE_STEPS(first, end, depth, pragma) { \
        bytes rows[M0], columns[N0]; \
        open_cursors(rows, M0, !ADJ_LHS, g.lhs, g.lhs_stride, row, m, first); \
        open_cursors(columns, N0, ADJ_RHS, g.rhs, g.rhs_stride, col, n, first); \
        _Pragma(pragma) for (int at = first; at < end; at += GROUP_K * depth) { \
            factor a[M0 * LINE], b[N0 * LINE]; \
            load_tile(a, M0, depth, !ADJ_LHS, rows, g.lhs_stride, m - row, GROUP_K * depth, LHS_ALIGN); \
            load_tile(b, N0, depth, ADJ_RHS, columns, g.rhs_stride, n - col, GROUP_K * depth, RHS_ALIGN); \
            multiply_add(&sums, a, b, depth, g.epilogue); \
        } \
    }

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void matmul_gemv(GEMM_ARGS IMAGE_ARGS) {
    local sum shares[M0 * N0][THREADS];
    const int id = OWN_ID, layer = LAYERED ? get_group_id(2) : 0;
    const int lane = K_FIRST ? id % GROUP_K : id / GROUP_WIDE, lane_stride = K_FIRST ? 1 : GROUP_WIDE;
    const int wide = get_group_id(0) * GROUP_WIDE + (K_FIRST ? id / GROUP_K : id % GROUP_WIDE);
    const int row = (WIDE_M ? wide : (int)get_group_id(1)) * M0, col = (WIDE_M ? (int)get_group_id(1) : wide) * N0;
    OPEN_GEMM(g, layer);

    Sums sums;
    clear_sums(&sums);
    const bool present = row < m && col < n;
    if (present || SHARERS > 1) {
        const int whole_end = g.k_end - (g.k_end - g.k_begin) % K0;
#if SHORT_OFFSETS
        take_whole_steps(&sums, g, lhs, rhs, row, col, g.k_begin + lane * K0, whole_end IMAGES);
#else
        TAKE_STEPS(g.k_begin + lane * K0, whole_end, K0, "unroll 2")
#endif
        if (present) TAKE_STEPS(whole_end + lane, g.k_end, 1, "nounroll")
    }
    settle_sums(&sums, g.epilogue);

    // A tree in a fixed order, so every run gives the same bits.
    EACH(i, M0) EACH(j, N0) shares[i * N0 + j][id] = sums.at[i][j];
    for (int active = GROUP_K / 2; active > ADDERS - 1; active /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < active) EACH(i, M0 * N0) shares[i][id] += shares[i][id + active * lane_stride];
    }
#if SUBGROUPS && K_FIRST
    if (ADDERS > 1 && lane < ADDERS) EACH(i, M0 * N0) shares[i][id] = sub_group_reduce_add((passed)shares[i][id]);
#endif
    if (lane == 0) {
        EACH(i, M0) {
            EACH(j, N0) sums.at[i][j] = shares[i * N0 + j][id];
            store_sums(g, row + i, col, sums.at[i], N0);
        }
    }
}
