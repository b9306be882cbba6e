/* The wire format, which docs/internals/wire-format.md describes. */
#ifndef CLTUNE_WIRE_PART
#define CLTUNE_WIRE_PART

#include "runtime/executable.h"

#define WIRE_VERSION 2

/* After a fault it gives zeros and empty strings, so a caller checks once, at the end. */
typedef struct {
    const unsigned char *next, *end;
    const char *fault;
    int is_compact; /* as a bundle is, whose numbers have seven bits in a byte */
} Reader;

/* In the order of OPERATIONS in tuner/plan/expressions.py. */
typedef enum {
    OP_CONSTANT, OP_DIMENSION, OP_ADD, OP_MULTIPLY, OP_DIVIDE, OP_MIN, OP_MAX, OP_BIT_LENGTH, OP_POWER_OF_TWO, OP_COUNT
} Operation;

typedef struct {
    Operation operation;
    unsigned left, right; /* earlier instructions, or a dimension */
    int64_t value;
} Instruction;

/* Straight-line code that computes all of a bundle's sizes from its dimensions. */
typedef struct {
    Instruction *instructions;
    unsigned *of_size; /* the instruction of each size that the bundle can name */
    unsigned count, size_count;
} Expressions;

/* The tables that plans refer to. All that it makes lies in the executable's memory. */
typedef struct {
    Reader in;
    cltune_executable *exe;
    int out_of_memory;
    uint64_t version;
    const char **strings;
    WireProgram *programs;
    unsigned *memory_of; /* for each string: the index of the memory of that name plus 1, or 0 */
    unsigned string_count, program_count;
    Expressions expressions;
    Bytes patches; /* of the plan that is being decoded */
} Decoder;

/* ---- reader.c ---- */

INTERNAL int require(Reader *reader, int condition, const char *fault);
INTERNAL uint64_t little_endian(const unsigned char *bytes, size_t size);
INTERNAL uint64_t read_number(Reader *reader);
INTERNAL size_t read_below(Reader *reader, uint64_t limit);
INTERNAL size_t read_size(Reader *reader);
/* Of items that take at least `least` bytes each, where a number takes 8. */
INTERNAL unsigned read_count(Reader *reader, size_t least);
INTERNAL const unsigned char *read_bytes(Reader *reader, size_t *size);
/* Passes over bytes, and gives a reader of them. */
INTERNAL Reader read_section(Reader *reader);
/* Bytes that end in a zero. */
INTERNAL const char *read_text(Reader *reader);
INTERNAL cltune_dtype dtype_called(Reader *reader, const char *name);

/* ---- expressions.c ---- */

INTERNAL void decode_expressions(Decoder *d, unsigned dim_count);
/* The instruction of the next size. */
INTERNAL unsigned decode_instruction(Decoder *d);
/* Its present value, which must be one that a size can have. */
INTERNAL size_t decode_present_size(Decoder *d);
INTERNAL void evaluate(Expressions *expressions, const size_t *sizes);

/* ---- wire.c ---- */

/* With a spare item, which stands for index 0 of an empty list after a fault. NULL is a fault too. */
INTERNAL void *decoder_keep(Decoder *d, size_t count, size_t size);
INTERNAL const char *decode_string(Decoder *d);
INTERNAL cltune_dtype decode_dtype(Decoder *d);
/* The index of the memory of the next name, which this declares. A bundle may do so again. */
INTERNAL unsigned decode_declaration(Decoder *d, cltune_memory_kind kind);
/* The strings and the programs. */
INTERNAL void decode_tables(Decoder *d);
/* Adds the plan that fills `in` to the executable. */
INTERNAL Part *decode_part(Decoder *d);
/* The error for the decoder's fault, if it has one. `what` is "plan" or "model". */
INTERNAL cltune_status decoder_status(const Decoder *d, const char *what);
/* Of a plan with its header and tables, into an empty executable. */
INTERNAL cltune_status decode(Decoder *d, const void *bytes, size_t size);

#endif
