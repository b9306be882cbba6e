/* Sizes as expressions of a model's dimensions, as in tuner/plan/expressions.py. */
#include "runtime/wire.h"

INTERNAL void decode_expressions(Decoder *d, unsigned dim_count) {
    Expressions *all = &d->expressions;
    all->instructions = decoder_keep(d, all->count = read_count(&d->in, 16), sizeof *all->instructions);
    for (unsigned i = 0; i < all->count && !d->in.fault; i++) {
        Instruction *next = &all->instructions[i];
        next->operation = (Operation)read_below(&d->in, OP_COUNT);
        if (next->operation == OP_CONSTANT) {
            const uint64_t folded = read_number(&d->in); /* 0, -1, 1, -2... */
            next->value = folded & 1 ? -(int64_t)(folded >> 1) - 1 : (int64_t)(folded >> 1);
        } else {
            next->left = (unsigned)read_below(&d->in, next->operation == OP_DIMENSION ? dim_count : i);
            if (next->operation >= OP_ADD && next->operation <= OP_MAX) next->right = (unsigned)read_below(&d->in, i);
        }
    }
    all->of_size = decoder_keep(d, all->size_count = read_count(&d->in, 8), sizeof *all->of_size);
    for (unsigned i = 0; i < all->size_count && !d->in.fault; i++) {
        all->of_size[i] = (unsigned)read_below(&d->in, all->count);
    }
}

INTERNAL unsigned decode_instruction(Decoder *d) {
    return d->expressions.of_size[read_below(&d->in, d->expressions.size_count)];
}

INTERNAL size_t decode_present_size(Decoder *d) {
    const int64_t value = d->expressions.instructions[decode_instruction(d)].value;
    return require(&d->in, value >= 0 && (int64_t)(size_t)value == value, "a size is out of range") ? (size_t)value : 0;
}

/* Each has a value for any operands. Sums and products wrap, as a divisor's multiplier may on its way. */
static int64_t result_of(Operation operation, int64_t a, int64_t b) {
    int bits = 0;
    switch (operation) {
    case OP_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case OP_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
    case OP_DIVIDE: return b <= 1 ? a : a / b - (a % b < 0);
    case OP_MIN: return a < b ? a : b;
    case OP_MAX: return a > b ? a : b;
    case OP_BIT_LENGTH:
        for (; a > 0; a >>= 1) bits++;
        return bits;
    default: return (int64_t)1 << (a < 0 ? 0 : a > 62 ? 62 : a);
    }
}

INTERNAL void evaluate(Expressions *expressions, const size_t *sizes) {
    Instruction *all = expressions->instructions;
    for (unsigned i = 0; i < expressions->count; i++) {
        const Operation operation = all[i].operation;
        if (operation == OP_DIMENSION) {
            all[i].value = (int64_t)sizes[all[i].left];
        } else if (operation != OP_CONSTANT) {
            all[i].value = result_of(operation, all[all[i].left].value, all[all[i].right].value);
        }
    }
}
