// The recurrence of an RNN, a GRU or an LSTM. A work-group has ROWS sequences of one direction, and its work-items share
// the blocks of WIDTH hidden units. It does the turns from `first` to before `last`, with a barrier after each: turn 0
// loads the state, and each step takes one, or two for a GRU that resets before its product. `parts` work-groups may
// share the blocks, if a launch does only one turn.
//
// `state` has PLANES for each such tile, of ROWS rows of whole blocks: h for the even steps, h for the odd ones, an LSTM's
// c or a GRU's update gate, and that GRU's h after its reset.
//
// -DCELL      one of the kinds below, with its -DGATES and -DSTATES
// -DREVERSE   1 where the only direction goes backwards. A second one always does
// ACTIVATION0(result) and so on set `result` from INPUT(x0).
#include "common/axes.h"
#include "elementwise/activations.h"

#define RNN 1
#define GRU 2
#define GRU_LINEAR 3
#define LSTM 4
#define LSTM_COUPLED 5
#define PHASES (1 + (CELL == GRU))

#define INPUT(unused) given
#define DEFINE_ACTIVATION(name, STATEMENTS) \
    INLINE floats name(floats given) { floats made; STATEMENTS(made) return made; }
DEFINE_ACTIVATION(gating, ACTIVATION0)
#if GATES > 1
DEFINE_ACTIVATION(candidate, ACTIVATION1)
#endif
#if STATES > 1
DEFINE_ACTIVATION(emitted, ACTIVATION2)
DEFINE_ACTIVATION(limited, ACTIVATION3)
#endif

// Adds the products of the gates from `low` to before `high`. The rows of `source` are `pitch` floats apart.
INLINE void accumulate(floats *sums, const int low, const int high, bytes weights, WEIGHTS_OFFSET place,
                       WEIGHTS_OFFSET gate_stride, WEIGHTS_OFFSET source_stride, global const float *source, int pitch,
                       int count) {
    for (int k = 0; k < count; k++, place += source_stride) {
        float h[ROWS];
        EACH(r, ROWS) h[r] = source[r * pitch + k];
        EACH(g, GATES) if (g >= low && g < high) {
            const floats w = PASTE(load_, x_TYPE)(weights + (place + g * gate_stride), 0, WIDTH, WEIGHTS_ALIGN);
            EACH(r, ROWS) sums[r * GATES + g] += h[r] * w;
        }
    }
}

#define ACCUMULATE(low, high, plane) \
    accumulate(sums, low, high, weights, weights_offset + way_index * weights_way + block * (WEIGHTS_OFFSET)weights_block, \
               weights_gate, weights_source, (global const float *)(state + (plane) * ROWS * unit), unit * WIDTH, length)
#define KEPT(plane) state[((plane) * ROWS + r) * unit + block]
#define HERE(t) (at.t + row * (OFFSET)t##_batch + block * (OFFSET)t##_unit)
#define GIVEN(g) LOAD(x, HERE(x) + now * (OFFSET)x_time + (g) * (OFFSET)x_gate, valid)
#define SUM(g) (sums[r * GATES + (g)] + GIVEN(g))
#define EMIT(moment, value) STORE(out, HERE(out) + (moment) * (OFFSET)out_time, value, valid)
#ifdef peepholes_TYPE
#define GATE(g, c) gating(SUM(g) + (c) * LOAD(peepholes, HERE(peepholes) + (g) * (OFFSET)peepholes_gate, valid))
#else
#define GATE(g, c) gating(SUM(g))
#endif
#ifdef lengths_TYPE
#define OWN_STEPS ELEMENT(lengths, HERE(lengths))
#else
#define OWN_STEPS steps
#endif

kernel void recurrent(VIEW_ARGS, bytes weights, long weights_offset, long weights_way, long weights_block,
                      long weights_gate, long weights_source, global floats *state, int parts, int first, int last) {
    const int tile = (int)get_group_id(0) / parts, first_row = tile / way * ROWS, steps = time - STATES;
    const int item = (int)get_group_id(0) % parts * get_local_size(0) + get_local_id(0), items = parts * get_local_size(0);
    Place at = FIRST_PLACE;
    LOCATE(GRID, tile % way)
    state += (size_t)tile * PLANES * ROWS * unit;

    for (int turn = first; turn < min(last, 1 + steps * PHASES); turn++) {
        const int step = max(turn - 1, 0) / PHASES, old = step & 1, now = REVERSE || way_index ? steps - 1 - step : step;
        for (int count = item; count < unit; count += items) {
            // A CPU goes to and fro, so that the weights with which it starts are those still in its cache.
            const int block = CPU && old ? unit - 1 - count : count, valid = length - block * WIDTH;
            if (turn == 0) {
                EACH(r, ROWS) {
                    const int row = min(first_row + r, batch - 1);
                    KEPT(0) = LOAD(h, HERE(h), valid);
#if STATES > 1
                    KEPT(2) = LOAD(c, HERE(c), valid);
#endif
                }
                continue;
            }
            floats sums[ROWS * GATES];
            EACH(r, ROWS) EACH(g, GATES) sums[r * GATES + g] = 0;
#if CELL == GRU
            if (turn & 1) {
                ACCUMULATE(0, 2, old);
                EACH(r, ROWS) {
                    const int row = min(first_row + r, batch - 1);
                    KEPT(2) = gating(SUM(0));
                    KEPT(3) = gating(SUM(1)) * KEPT(old);
                }
                continue;
            }
            ACCUMULATE(2, 3, 3);
#else
            ACCUMULATE(0, GATES, old);
#endif
            EACH(r, ROWS) {
                const int row = min(first_row + r, batch - 1), own_steps = OWN_STEPS;
                const floats before = KEPT(old), zeros = 0;
#if CELL == RNN
                floats after = gating(SUM(0));
#elif CELL == GRU
                const floats update = KEPT(2);
                floats after = (1.0f - update) * candidate(SUM(2)) + update * before;
#elif CELL == GRU_LINEAR
                const floats carried = gating(SUM(1)) * (sums[r * GATES + 2] + LOAD(bias, HERE(bias), valid));
                const floats update = gating(SUM(0));
                floats after = (1.0f - update) * candidate(GIVEN(2) + carried) + update * before;
#else
                floats cell = KEPT(2);
                const floats admitted = GATE(0, cell), retained = CELL == LSTM ? GATE(2, cell) : 1.0f - admitted;
                if (now < own_steps) KEPT(2) = cell = limited(retained * cell + admitted * candidate(SUM(3)));
                floats after = GATE(1, cell) * emitted(cell);
#endif
                KEPT(1 - old) = after = now < own_steps ? after : before;
                if (first_row + r >= batch) continue;
                EMIT(now, now < own_steps ? after : zeros);
                if (step < steps - 1) continue;
                EMIT(steps, own_steps > 0 ? after : zeros);
#if STATES > 1
                EMIT(steps + 1, own_steps > 0 ? cell : zeros);
#endif
            }
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
}
