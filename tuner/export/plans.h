#ifndef CLTUNE_PLANS_1
#define CLTUNE_PLANS_1

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* ---- Problems. Clear one with memset, then set what differs: every 0 means the default. ---- */

typedef enum { CLTUNE_BROADCAST_NONE, CLTUNE_BROADCAST_LHS, CLTUNE_BROADCAST_RHS } cltune_broadcast;

/* Row-major: lhs is [batch, m, k] or with adj_lhs [batch, k, m]; rhs is [batch, k, n] or with adj_rhs [batch, n, k]. */
typedef struct {
    int32_t m, n, k, batch;
    cltune_dtype dtype;
    int adj_lhs, adj_rhs, const_rhs;
    int half_sums; /* accumulate in float16 */
    cltune_broadcast broadcast;
} cltune_matmul;

/* lhs is the input [n, h, w, c], and rhs the weights [filters, kh, kw, c / groups]. */
typedef struct {
    int32_t n, h, w, c, filters, kh, kw;
    cltune_dtype dtype;
    int32_t stride[2], dilation[2]; /* y, x */
    int32_t padding[4];             /* top, bottom, left, right */
    int32_t groups;
    int const_weights, half_sums;
} cltune_conv2d;

/* ---- Tables ---- */

#define CLTUNE_KEY_LENGTH 20
#define CLTUNE_MAX_ELEMENTS 2147418112u
#define CLTUNE_MAX_OPEN_ARGS 64

typedef struct {
    const char *op, *variant; /* an activation's function, "strict" for that precision, or a user's kernel's name */
    int32_t key[CLTUNE_KEY_LENGTH];
    const cltune_plan *plan;
} cltune_entry;

/* What an argument of an open plan stands for. */
typedef enum {
    CLTUNE_FIXED, CLTUNE_M, CLTUNE_N, CLTUNE_K, CLTUNE_BATCH, CLTUNE_BATCH_MAGIC, CLTUNE_BATCH_SHIFT,
    CLTUNE_LHS_BATCH, CLTUNE_LHS_ROW, CLTUNE_RHS_BATCH, CLTUNE_RHS_ROW, CLTUNE_OUT_BATCH, CLTUNE_OUT_ROW,
    CLTUNE_SLOT_COUNT
} cltune_slot;

/* A plan of the family `direct` with its sizes left open, and the entry whose config it has. */
typedef struct {
    cltune_dtype dtype;
    int adj_lhs, adj_rhs, half_sums;
    int32_t sizes[4]; /* m, n, k, batch; all 0 for the default */
    size_t m0, n0;
    const cltune_plan *plan;
    const unsigned char *slots; /* a cltune_slot for each argument */
} cltune_open_plan;

typedef struct {
    const char *device, *vendor, *driver; /* where it was tuned */
    const cltune_entry *entries;
    size_t entry_count;
    const cltune_open_plan *open_plans;
    size_t open_plan_count;
} cltune_table;

/* Room for the plan of a matmul that is not in the table. It points into itself, so it must not be moved. */
typedef struct {
    cltune_plan plan;
    cltune_memory memory[5];
    cltune_step step;
    cltune_arg args[CLTUNE_MAX_OPEN_ARGS];
} cltune_storage;

/* ---- Lookup. Each function gives NULL where the table has no plan. ---- */

static inline int32_t cltune_or_one_(int32_t value) { return value ? value : 1; }

/* The key's first number says whether the weights are constant. Those that are may use the plan for any. */
static inline const cltune_plan *cltune_find_(const cltune_table *table, const char *op, const char *variant,
                                              const int32_t *key) {
    const cltune_plan *found = NULL;
    for (size_t i = 0; i < table->entry_count; i++) {
        const cltune_entry *entry = &table->entries[i];
        if (memcmp(entry->key + 1, key + 1, sizeof entry->key - sizeof *key) != 0) continue;
        if (strcmp(entry->op, op) != 0 || strcmp(entry->variant, variant) != 0) continue;
        if (entry->key[0] == key[0]) return entry->plan;
        if (key[0]) found = entry->plan;
    }
    return found;
}

static inline int cltune_has_words_(const char *text, const char *words) {
    for (size_t length; *(words += strspn(words, " ,")); words += length) {
        const char *at = text;
        length = strcspn(words, " ,");
        while (*(at += strspn(at, " ,")) && (strcspn(at, " ,") != length || memcmp(at, words, length) != 0)) {
            at += strcspn(at, " ,");
        }
        if (!*at) return 0;
    }
    return 1;
}

/* By the problem as `cltune show` prints it, such as "floor 4096 float32". A user's kernel's sizes go in any order. */
static inline const cltune_plan *cltune_find(const cltune_table *table, const char *problem) {
    for (size_t i = 0; i < table->entry_count; i++) {
        const cltune_plan *plan = table->entries[i].plan;
        if (strcmp(plan->problem, problem) == 0) return plan;
        if (strcmp(table->entries[i].op, "kernel") != 0) continue;
        if (cltune_has_words_(plan->problem, problem) && cltune_has_words_(problem, plan->problem)) return plan;
    }
    return NULL;
}

/* A choice's place among its values, from 1. NULL is 0, and any other text matches no entry. */
static inline int32_t cltune_place_(const char *value, const char *const *values) {
    for (int32_t i = 0; value && values[i]; i++) {
        if (strcmp(value, values[i]) == 0) return i + 1;
    }
    return value ? -1 : 0;
}

/* A function for each operator, which takes its problem's fields in order. For select, `first_axis` is the length of a
 * condition that picks whole slices, or 0 where the condition has a byte for each element. */
/* FIND_FUNCTIONS */
static inline const char *cltune_result_(cltune_dtype dtype, cltune_dtype out) {
    return out == dtype ? NULL : out == CLTUNE_INT32 ? "int32" : out == CLTUNE_FLOAT32 ? "float32" : "";
}

static inline const cltune_plan *cltune_matmul_(const cltune_table *table, const cltune_matmul *p, cltune_dtype out,
                                                const char *variant) {
    const char *side = p->broadcast == CLTUNE_BROADCAST_LHS ? "lhs" : "rhs";
    return cltune_find_matmul_(table, p->m, p->n, p->k, cltune_or_one_(p->batch), p->dtype, p->adj_lhs, p->adj_rhs,
                               p->const_rhs, p->half_sums ? CLTUNE_FLOAT16 : CLTUNE_FLOAT32,
                               p->batch > 1 && p->broadcast ? side : NULL, cltune_result_(p->dtype, out), variant,
                               NULL, NULL);
}

static inline const cltune_plan *cltune_conv2d_(const cltune_table *table, const cltune_conv2d *p, cltune_dtype out,
                                                const char *variant) {
    const int32_t stride[2] = {cltune_or_one_(p->stride[0]), cltune_or_one_(p->stride[1])};
    const int32_t dilation[2] = {cltune_or_one_(p->dilation[0]), cltune_or_one_(p->dilation[1])};
    return cltune_find_conv2d_(table, p->n, p->h, p->w, p->c, p->filters, p->kh, p->kw, p->dtype, stride, dilation,
                               p->padding, cltune_or_one_(p->groups), p->const_weights,
                               p->half_sums ? CLTUNE_FLOAT16 : CLTUNE_FLOAT32, cltune_result_(p->dtype, out), variant);
}

/* `out` is the result's dtype. For 8-bit operands it may be CLTUNE_INT32 or CLTUNE_FLOAT32. */
static inline const cltune_plan *cltune_find_matmul_as(const cltune_table *table, const cltune_matmul *p,
                                                       cltune_dtype out) {
    return cltune_matmul_(table, p, out, "");
}

static inline const cltune_plan *cltune_find_conv2d_as(const cltune_table *table, const cltune_conv2d *p,
                                                       cltune_dtype out) {
    return cltune_conv2d_(table, p, out, "");
}

/* `weights` is a format such as "q4_0", and rhs is constant [n, bytes of a row]. */
static inline const cltune_plan *cltune_find_block_matmul(const cltune_table *table, const cltune_matmul *p,
                                                          const char *weights) {
    const int64_t rows = (int64_t)p->m * cltune_or_one_(p->batch);
    if (!weights || p->adj_lhs || rows > INT32_MAX) return NULL;
    return cltune_find_matmul_(table, (int32_t)rows, p->n, p->k, 1, p->dtype, 0, 1, 1,
                               p->half_sums ? CLTUNE_FLOAT16 : CLTUNE_FLOAT32, NULL, cltune_result_(p->dtype, p->dtype),
                               "", weights, NULL);
}

/* The plans of problems with strict precision, which the other functions do not find. */
static inline const cltune_plan *cltune_find_strict_matmul(const cltune_table *table, const cltune_matmul *p) {
    return cltune_matmul_(table, p, p->dtype, "strict");
}

static inline const cltune_plan *cltune_find_strict_conv2d(const cltune_table *table, const cltune_conv2d *p) {
    return cltune_conv2d_(table, p, p->dtype, "strict");
}

static inline const cltune_plan *cltune_find_matmul(const cltune_table *table, const cltune_matmul *p) {
    return cltune_find_matmul_as(table, p, p->dtype);
}

static inline const cltune_plan *cltune_find_conv2d(const cltune_table *table, const cltune_conv2d *p) {
    return cltune_find_conv2d_as(table, p, p->dtype);
}

/* One bit at a time, so that no program has to link the maths library for it. */
static inline double cltune_log2_(double x) {
    double result = 0, bit = 1;
    for (; x >= 2; x /= 2) result += 1;
    for (int i = 0; i < 20; i++) {
        x *= x;
        bit /= 2;
        if (x >= 2) {
            x /= 2;
            result += bit;
        }
    }
    return result;
}

static inline const cltune_open_plan *cltune_nearest_(const cltune_table *table, const cltune_matmul *p,
                                                      cltune_dtype out) {
    const int32_t sizes[4] = {p->m, p->n, p->k, cltune_or_one_(p->batch)};
    const cltune_open_plan *nearest = NULL;
    double least = 0;
    for (size_t i = 0; i < table->open_plan_count; i++) {
        const cltune_open_plan *each = &table->open_plans[i];
        double distance = each->sizes[0] ? 0 : 1e9;
        if (each->dtype != p->dtype || each->half_sums != !!p->half_sums) continue;
        if (each->plan->memory[2].dtype != out) continue;
        if (each->adj_lhs != !!p->adj_lhs || each->adj_rhs != !!p->adj_rhs) continue;
        for (int axis = 0; axis < 4 && each->sizes[0]; axis++) {
            const double octaves = cltune_log2_(sizes[axis]) - cltune_log2_(each->sizes[axis]);
            distance += octaves * octaves;
        }
        if (!nearest || distance < least) {
            nearest = each;
            least = distance;
        }
    }
    return nearest;
}

static inline size_t cltune_items_(uint64_t size, size_t tile, size_t group) {
    return (size_t)(((size + tile - 1) / tile + group - 1) / group * group);
}

/* A plan for any matmul: its own if the table has one, else one of the nearest entry's `direct` config, which is
 * written to `storage`. NULL means sizes under 1, a tensor that is too large, or a dtype that matmul does not take. */
static inline const cltune_plan *cltune_plan_matmul_as(const cltune_table *table, const cltune_matmul *p,
                                                       cltune_dtype out, cltune_storage *storage) {
    const cltune_plan *exact = cltune_find_matmul_as(table, p, out);
    if (exact || p->m < 1 || p->n < 1 || p->k < 1 || p->batch < 0) return exact;
    const cltune_open_plan *nearest = cltune_nearest_(table, p, out);
    if (!nearest) return NULL;

    const uint64_t m = (uint64_t)p->m, n = (uint64_t)p->n, k = (uint64_t)p->k;
    const uint64_t batch = (uint64_t)cltune_or_one_(p->batch);
    const uint64_t elements[3] = {m * k, k * n, m * n}; /* lhs, rhs, out */
    const uint64_t rows[3] = {p->adj_lhs ? m : k, p->adj_rhs ? k : n, n};
    const uint64_t matrices[3] = {p->broadcast == CLTUNE_BROADCAST_LHS ? 1 : batch,
                                  p->broadcast == CLTUNE_BROADCAST_RHS ? 1 : batch, batch};
    uint64_t values[CLTUNE_SLOT_COUNT] = {0, m, n, k, batch}, shift = 0;

    /* Kernels divide by the batch with a multiplication and a shift. */
    while (((uint64_t)1 << shift) < batch) shift++;
    values[CLTUNE_BATCH_MAGIC] = ((((uint64_t)1 << shift) - batch) << 32) / batch + 1;
    values[CLTUNE_BATCH_SHIFT] = shift;

    storage->plan = *nearest->plan;
    memcpy(storage->memory, storage->plan.memory, storage->plan.memory_count * sizeof(cltune_memory));
    for (int i = 0; i < 3; i++) {
        const uint64_t size = storage->memory[i].bytes; /* an open plan's tensors have one element each */
        if (elements[i] > CLTUNE_MAX_ELEMENTS / matrices[i]) return NULL;
        storage->memory[i].bytes = matrices[i] * elements[i] * size;
        values[CLTUNE_LHS_BATCH + 2 * i] = matrices[i] > 1 ? elements[i] * size : 0;
        values[CLTUNE_LHS_ROW + 2 * i] = rows[i] * size;
    }
    for (unsigned i = 3; i < storage->plan.memory_count; i++) storage->memory[i].bytes *= n; /* bias and scales */

    cltune_step *step = &storage->step;
    *step = storage->plan.steps[0];
    for (unsigned i = 0; i < step->arg_count; i++) {
        storage->args[i] = step->args[i];
        if (nearest->slots[i] != CLTUNE_FIXED) storage->args[i].bits = values[nearest->slots[i]];
    }
    step->global_size[0] = cltune_items_(n, nearest->n0, step->local_size[0]);
    step->global_size[1] = cltune_items_(m, nearest->m0, step->local_size[1]);
    step->global_size[2] = (size_t)batch;
    step->args = storage->args;
    storage->plan.memory = storage->memory;
    storage->plan.steps = step;
    return &storage->plan;
}

static inline const cltune_plan *cltune_plan_matmul(const cltune_table *table, const cltune_matmul *p,
                                                    cltune_storage *storage) {
    return cltune_plan_matmul_as(table, p, p->dtype, storage);
}

#endif
