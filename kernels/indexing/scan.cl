// Running sums along an axis. The work-items of a slice each have a chunk of it.
//
// -DSUM         the type that sums are kept in. Integers wrap around
// -DEXCLUSIVE   1 where a sum ends before its own element
// -DPLACES      1 where x is a mask. The result is then the places of its true elements, and after those of the others
// -DLANES, -DGROUP   work-items of a slice, and of a work-group
#include "common/axes.h"

#define TERM(place) (PLACES ? (SUM)(READ(place) != 0) : (SUM)READ(place))
#define READ(place) ELEMENT(x, at.x + (place) * (OFFSET)x_along)
#define WRITE(place, value) PASTE(put_, out_TYPE)(out + at.out + (place) * (OFFSET)out_along, value)

kernel void scan(VIEW_ARGS) {
    const uint slice = get_global_id(0) / LANES;
    const int item = get_local_id(0), lane = item % LANES, chunk = slice < grid_size ? CEIL_DIV(along, LANES) : 0;
    const int start = min(lane * chunk, along), end = min(start + chunk, along);
    Place at = FIRST_PLACE;
    LOCATE(GRID, slice)

    SUM before = 0, whole = 0;
    for (int place = start; (LANES > 1 || PLACES) && place < end; place++) whole += TERM(place);
#if LANES > 1
    local SUM sums[GROUP];
    sums[item] = whole;
    barrier(CLK_LOCAL_MEM_FENCE);
    whole = 0;
    for (int other = 0; other < LANES; other++) {
        before = other == lane ? whole : before;
        whole += sums[item - lane + other];
    }
#endif
    for (int place = start; place < end; place++) {
        const SUM term = TERM(place), after = before + term;
#if PLACES
        WRITE((int)(term ? before : whole + place - before), place);
#else
        WRITE(place, EXCLUSIVE ? before : after);
#endif
        before = after;
    }
}
