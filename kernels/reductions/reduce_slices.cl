// One value for each slice, or for each of its parts, whose results lie `part_stride` bytes apart.
//
// -DNUMBER    the type that values are combined in: float, int, uint, long or ulong
// -DLOWEST, -DHIGHEST   its limits
// -DBEFORE    what is done to each element: SAME, ABSOLUTE or SQUARE
// -DCOMBINE   SUM, PRODUCT, MAXIMUM, MINIMUM or LOG_SUM_EXP
// -DAFTER     what is done to the result: SAME, MEAN, ROOT or LOGARITHM
// -DINDEX     0, or FIRST or LAST_ONE to give the place of the maximum or minimum in place of its value
// -DINDEX_TYPE   int or long, as wide as NUMBER
// -DFLOAT     1 where NUMBER is float
#include "reductions/slices.h"
#include "common/status.h"

#define SUM 1
#define PRODUCT 2
#define MAXIMUM 3
#define MINIMUM 4
#define LOG_SUM_EXP 5
#define FIRST 1
#define LAST_ONE 2

typedef VECTOR(NUMBER) numbers;

#define SAME(x) (x)
#define ABSOLUTE(x) ((x) < (NUMBER)0 ? -(x) : (x))
#define SQUARE(x) ((x) * (x))
#define MEAN(x) ((x) / (NUMBER)count)
#if FLOAT
#define ROOT(x) sqrt(x)
#define LOGARITHM(x) log(x)
#else
#define ROOT(x) whole_root(x)
#endif

INLINE ulong whole_root(ulong x) {
    ulong root = 0;
    for (ulong bit = 1ul << 31; bit; bit >>= 1) root += (root + bit) * (root + bit) <= x ? bit : 0;
    return root;
}

// The built-ins may drop a NaN, and none multiplies.
#if FLOAT
#define KEEPING_NAN(reduce, x) (sub_group_any((x) != (x)) ? NAN : reduce(x))
#else
#define KEEPING_NAN(reduce, x) reduce(x)
#endif

#if COMBINE == SUM
#define OP PLUS
#define SUBGROUP_OP sub_group_reduce_add
#define NEUTRAL 0
#elif COMBINE == PRODUCT
#define OP TIMES
#define NEUTRAL 1
#elif COMBINE == MINIMUM
#define OP SMALLER
#define SUBGROUP_OP(x) KEEPING_NAN(sub_group_reduce_min, x)
#define NEUTRAL HIGHEST
#else
#define OP LARGER
#define SUBGROUP_OP(x) KEEPING_NAN(sub_group_reduce_max, x)
#define NEUTRAL LOWEST
#endif

// A CPU takes many cycles for a comparison that keeps NaN, so several extremes take turns.
#define TURNS (CPU && !INDEX && COMBINE >= MAXIMUM ? 6 : 1)

INLINE numbers widened(VECTOR_LIKE(x) vector) {
#if FLOAT
    return vector;
#else
    DECLARE_PARTS(PART_LIKE(x), narrow, vector);
    NUMBER wide[WIDTH];
    EACH(j, WIDTH) wide[j] = narrow[j];
    return JOINED(numbers, wide);
#endif
}

#if INDEX
typedef VECTOR(INDEX_TYPE) indices;
#define NOWHERE (INDEX == FIRST ? INT_MAX : -1)
#if INDEX == FIRST
#define PICK MIN
#define SUBGROUP_PICK sub_group_reduce_min
#else
#define PICK MAX
#define SUBGROUP_PICK sub_group_reduce_max
#endif
#if COMBINE == MAXIMUM
#define BEATS(a, b) ((a) > (b) || ((a) != (a) && (b) == (b)))
#else
#define BEATS(a, b) ((a) < (b) || ((a) != (a) && (b) == (b)))
#endif
DEFINE_COMBINATION(slice_index, INDEX_TYPE, PICK, SUBGROUP_PICK)
#endif
DEFINE_COMBINATION(slice_total, NUMBER, OP, SUBGROUP_OP)
DEFINE_COMBINATION(slice_sum, NUMBER, PLUS, sub_group_reduce_add)

SLICES_KERNEL reduce_slices(SLICE_ARGS, long part_stride, int count STATUS_ARGS) {
    local TOTAL(NUMBER) shared[SHARED_SIZE];
    BEGIN_SLICE

    numbers found = NEUTRAL, run = 0, waiting[TURNS];
    EACH(j, TURNS) waiting[j] = NEUTRAL;
#if INDEX
    indices where = NOWHERE;
#endif
    EACH_PLACE {
        ENTER(place)
        const numbers element = widened(LOAD(x, at.x, valid)), read = BEFORE(element);
        REPORT_IF_ANY(NOT_FINITE(element))
        const numbers term = INSIDE(NUMBER, read, NEUTRAL);
#if INDEX
        const indices own = ACROSS ? (indices)(place) : place * WIDTH + LANE_NUMBERS(INDEX_TYPE);
        const indices here = INSIDE(INDEX_TYPE, own, NOWHERE);
        const indices better = INDEX == FIRST ? BEATS(term, found) || where == NOWHERE : !BEATS(found, term);
        where = better && here != NOWHERE ? here : where;
#endif
#if COMBINE == SUM
        ADD_TERM(found, run, term)
#elif TURNS > 1
        const numbers latest = OP(waiting[0], term);
        EACH(j, TURNS) waiting[j] = j + 1 < TURNS ? waiting[(j + 1) % TURNS] : latest;
#else
        found = OP(found, term);
#endif
    }
    if (TURNS > 1) EACH(j, TURNS) found = OP(found, waiting[j]);
    numbers total = slice_total(COMBINE == SUM ? found + run : found, shared);

#if COMBINE == LOG_SUM_EXP
    const floats top = magnitude(total) < INFINITY ? total : (floats)(0.0f);
    found = 0;
    EACH_PLACE {
        ENTER(place)
        const floats power = exponential(LOAD(x, at.x, valid) - top);
        ADD_TERM(found, run, INSIDE(float, power, 0.0f))
    }
    const floats sum = slice_sum(found + run, shared);
    total = top + BUILT_IN(log, sum);
#endif

    PART_LIKE(out) value[WIDTH];
#if INDEX
    local TOTAL(INDEX_TYPE) shared_indices[SHARED_SIZE];
    const indices candidates = BEATS(total, found) ? (indices)(NOWHERE) : where;
    const indices best = slice_index(candidates, shared_indices);
    DECLARE_PARTS(INDEX_TYPE, places, best);
    EACH(j, WIDTH) value[j] = places[j];
#else
    DECLARE_PARTS(NUMBER, totals, total);
    EACH(j, WIDTH) value[j] = AFTER(totals[j]);
#endif
    if (LANE > 0 || SLICE >= grid_size) return;
    const long target = start.out + get_group_id(1) * part_stride;
#if ACROSS
    STORE(out, target, JOINED(VECTOR_LIKE(out), value), slices_left);
#else
    PASTE(put_, out_TYPE)(out + target, value[0]);
#endif
}
