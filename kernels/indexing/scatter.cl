// Writes updates into `out` along its axis `target`, in their order, so that no result depends on the work-items' own.
// A work-item has one vector of columns. An index out of range writes nothing, and is reported.
//
// -DSORTED     0 where a work-item does all the updates. With 1, `order` has them sorted by their targets, and there is a
//              work-item for each `rank` in that. The first of a target does all of that target's
// -DCOMBINED   the macro that joins an update with what is there. Without it, the update replaces that
#include "common/axes.h"
#include "common/status.h"
#include "indexing/indices.h"

#if SORTED
#define PICK(rank) ELEMENT(order, at.order + (rank) * (OFFSET)order_picks)
#else
#define PICK(rank) (rank)
#endif
#define TARGET(pick) place_of(ELEMENT(indices, at.indices + (pick) * (OFFSET)indices_picks), target)

kernel void scatter(VIEW_ARGS STATUS_ARGS) {
    if (get_global_id(0) >= grid_size) return;
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_global_id(0))
    const int valid = length - column_index * WIDTH;
#if SORTED
    const int first = rank_index, own = TARGET(PICK(first));
    if (first > 0 && TARGET(PICK(first - 1)) == own) return;
#else
    const int first = 0, own = 0;
#endif

    bool is_bad = false;
    for (int turn = first; turn < picks; turn++) {
        const int pick = PICK(turn), place = TARGET(pick);
        if (SORTED && place != own) break;
        is_bad |= place < 0;
        if (place < 0) continue;
        const OFFSET to = at.out + place * (OFFSET)out_target;
        VECTOR_LIKE(out) value = LOAD(updates, at.updates + pick * (OFFSET)updates_picks, valid);
#ifdef COMBINED
        const VECTOR_LIKE(out) old = LOAD(out, to, valid);
        value = COMBINED(old, value);
#endif
        STORE(out, to, value, valid);
    }
#undef ANY
#define ANY(scalar) (scalar)
    REPORT_IF_ANY(is_bad)
}
