// Greedy non-maximum suppression. A work-group has one class of one image. Each work-item keeps a list of its boxes that
// are still in the race, in every GROUP-th slot of `live`, so a turn costs only as much as there are left.
//
// -DGROUP          work-items of a work-group
// -DGIVES_SCORES   1 to write the scores of the boxes that are kept, and not their places
#include "common/axes.h"
#include "common/status.h"

typedef int2 Candidate;  // a box's place, and the bits of its score
#define NOBODY (Candidate)(INT_MAX, as_int(-INFINITY))

INLINE Candidate best_of(Candidate a, Candidate b) {
    const float first = as_float(a.y), second = as_float(b.y);
    return first > second || (first == second && a.x < b.x) ? a : b;
}

// The lower corner, and then the upper one.
INLINE float4 corners(bytes from, OFFSET step) {
    const float2 a = (float2)(f32_at(from), f32_at(from + step));
    const float2 b = (float2)(f32_at(from + 2 * step), f32_at(from + 3 * step));
    return (float4)(smaller(a.x, b.x), smaller(a.y, b.y), larger(a.x, b.x), larger(a.y, b.y));
}

// An overlap that equals the limit is common, and must fall as it does elsewhere. So each product is rounded.
INLINE float overlap_of(float4 a, float4 b) {
#pragma OPENCL FP_CONTRACT OFF
    const float width = MIN(a.z, b.z) - MAX(a.x, b.x), height = MIN(a.w, b.w) - MAX(a.y, b.y), shared = width * height;
    const float areas = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y);
    return width > 0.0f && height > 0.0f ? quotient(shared, areas - shared) : 0.0f;
}

#if GIVES_SCORES
#define RESULT_OF(candidate) as_float((candidate).y)
#else
#define RESULT_OF(candidate) (candidate).x
#endif
#define BOX(place) corners(boxes + at.boxes + (place) * (OFFSET)boxes_box, boxes_corner)
#define LIMIT(number) ELEMENT(limits, at.limits + number * (OFFSET)limits_limit)
#define PASSES(score) (least_score == least_score ? (score) > least_score : (score) == (score))
#define WRITE(turn, value) PASTE(put_, out_TYPE)(out + at.out + (turn) * (OFFSET)out_picks, value)

kernel void suppress(VIEW_ARGS, global Candidate *live STATUS_ARGS) {
#if GROUP > 1
    local Candidate leaders[GROUP];
#endif
    const int item = get_local_id(0);
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_group_id(0))
    const float most_overlap = LIMIT(0), least_score = LIMIT(1), decay = LIMIT(2);
    live += get_group_id(0) * box;

    Candidate best = NOBODY;
    int end = item, turn = 0;
    for (int place = item; place < box; place += GROUP) {
        const float score = ELEMENT(scores, at.scores + place * (OFFSET)scores_box);
        REPORT_IF_ANY(NOT_FINITE(score))
        if (!PASSES(score)) continue;
        best = best_of(live[end] = (Candidate)(place, as_int(score)), best);
        end += GROUP;
    }
    for (; turn < picks; turn++) {
#if GROUP > 1
        barrier(CLK_LOCAL_MEM_FENCE);
        leaders[item] = best;
        for (int others = GROUP / 2; others > 0; others /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (item < others) leaders[item] = best_of(leaders[item], leaders[item + others]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        best = leaders[0];
#endif
        const int chosen = best.x, last = end;
        if (chosen == INT_MAX) break;
        if (item == 0) WRITE(turn, RESULT_OF(best));
        const float4 kept = BOX(chosen);
        best = NOBODY, end = item;
        for (int slot = item; slot < last; slot += GROUP) {
            const Candidate other = live[slot];
            const float overlap = overlap_of(kept, BOX(other.x));
            float score = as_float(other.y);
            if (decay != 0.0f && overlap > 0.0f) score *= exponential(decay * overlap * overlap);
            if (other.x == chosen || overlap > most_overlap || !PASSES(score)) continue;
            best = best_of(live[end] = (Candidate)(other.x, as_int(score)), best);
            end += GROUP;
        }
    }
    for (turn += item; turn < picks; turn += GROUP) WRITE(turn, GIVES_SCORES ? 0 : -1);
}
