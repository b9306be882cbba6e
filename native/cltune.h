/* cltune's C runtime. Add this file and cltune.c to a program, and link with -ldl. It needs no OpenCL headers or
 * libraries, as it finds the driver at run time.
 *
 *   cltune_runtime *runtime;
 *   cltune_executable *product;
 *   if (cltune_open(NULL, &runtime) || cltune_build(runtime, plan, &product) ||
 *       cltune_write(product, "lhs", lhs, sizeof lhs) || cltune_write(product, "rhs", rhs, sizeof rhs) ||
 *       cltune_run(product) || cltune_read(product, "out", out, sizeof out))
 *       fprintf(stderr, "%s\n", cltune_error(runtime));
 *   cltune_close(runtime);
 *
 * No function exits or prints. A runtime and its executables are for one thread at a time. Threads may each open one.
 */
#ifndef CLTUNE_RUNTIME_H
#define CLTUNE_RUNTIME_H

#ifdef CLTUNE_TOOK_RUNNERS_UP
#error "Include cltune.h before the exported header, which then gives the faster plans that only this runtime runs"
#endif

/* ---- Plans. Exported headers hold these types too, those of release 0.1.0 under CLTUNE_PLANS_1. ---- */
#if !defined(CLTUNE_PLAN_TYPES_1) && !defined(CLTUNE_PLANS_1)
#define CLTUNE_PLAN_TYPES_1

#include <stddef.h>
#include <stdint.h>

typedef enum {
    CLTUNE_FLOAT32, CLTUNE_FLOAT16, CLTUNE_UINT8, CLTUNE_INT8, CLTUNE_UINT16, CLTUNE_INT16,
    CLTUNE_UINT32, CLTUNE_INT32, CLTUNE_UINT64, CLTUNE_INT64, CLTUNE_FLOAT64, CLTUNE_BOOL, CLTUNE_BFLOAT16
} cltune_dtype;

typedef struct {
    const char *const *pieces; /* as clCreateProgramWithSource takes them */
    unsigned piece_count;
    const char *options;
} cltune_program;

typedef enum {
    CLTUNE_TENSOR,  /* the caller's dense buffer */
    CLTUNE_SCRATCH, /* a buffer for the plan's own use */
    CLTUNE_IMAGE    /* an RGBA image of a buffer that comes earlier in the list */
} cltune_memory_kind;

typedef struct {
    cltune_memory_kind kind;
    const char *name;
    uint64_t bytes;
    int constant; /* it holds constant weights, or what the preparation made of them */
    cltune_dtype dtype;
    /* For an image: */
    unsigned buffer;      /* its buffer's index */
    size_t width, height; /* in pixels; a height of 0, which no exported header has, makes a 1-D buffer image */
    size_t offset;        /* in bytes, within the buffer */
    size_t alias_pitch;   /* if not 0, the image is created over the buffer with this row pitch, and is never copied */
    int writable;
} cltune_memory;

typedef enum {
    CLTUNE_ARG_MEMORY, /* `bits` is an index into the plan's memory */
    CLTUNE_ARG_NULL,   /* a null buffer */
    CLTUNE_ARG_LOCAL,  /* `size` bytes of local memory */
    CLTUNE_ARG_SCALAR, /* a number of `size` bytes with these bits */
    CLTUNE_ARG_VALUE   /* likewise, but the caller may give another for `name`, such as a scale */
} cltune_arg_kind;

/* A vector or struct of more than 8 bytes has no `bits`. Its bytes follow the zero that ends its name. */
typedef struct {
    cltune_arg_kind kind;
    size_t size;
    uint64_t bits;
    const char *name;
} cltune_arg;

typedef enum { CLTUNE_LAUNCH, CLTUNE_BUFFER_TO_IMAGE, CLTUNE_IMAGE_TO_BUFFER } cltune_step_kind;

typedef struct {
    cltune_step_kind kind;
    unsigned image; /* for a copy: the image's index in the plan's memory */
    const cltune_program *program;
    const char *kernel;
    unsigned dimensions;
    size_t global_size[3];
    size_t local_size[3]; /* all 0 where the driver chooses */
    const cltune_arg *args;
    unsigned arg_count;
} cltune_step;

/* The steps run in order. The first `preparation_count` read constant weights alone, and run once for them. */
typedef struct {
    const char *problem, *config, *name; /* for people */
    const cltune_memory *memory;
    unsigned memory_count;
    const cltune_step *steps;
    unsigned step_count, preparation_count;
} cltune_plan;

typedef union { uint8_t u8; uint16_t u16; uint32_t u32; uint64_t u64; } cltune_scalar;

/* Its address and `arg->size` are what clSetKernelArg takes, in either byte order. */
static inline cltune_scalar cltune_scalar_of(const cltune_arg *arg) {
    cltune_scalar scalar;
    scalar.u64 = arg->bits;
    if (arg->size == 4) scalar.u32 = (uint32_t)arg->bits;
    if (arg->size == 2) scalar.u16 = (uint16_t)arg->bits;
    if (arg->size == 1) scalar.u8 = (uint8_t)arg->bits;
    return scalar;
}

#endif

/* ---- The runtime ---- */

#ifdef __cplusplus
extern "C" {
#endif

struct _cl_command_queue; /* a cl_command_queue points to one, and a cl_mem to the other */
struct _cl_mem;

typedef struct cltune_runtime cltune_runtime;       /* a queue, and the programs that were built for it */
typedef struct cltune_executable cltune_executable; /* a plan with its kernels and its memory */

typedef enum {
    CLTUNE_OK,
    CLTUNE_ERROR_USAGE,     /* an unknown name, a wrong size, or a tensor or value that was not given */
    CLTUNE_ERROR_NO_DEVICE, /* there is no OpenCL, or no such device */
    CLTUNE_ERROR_PLAN,      /* the bytes are damaged, or no plan or model of this version */
    CLTUNE_ERROR_BUILD,     /* the message holds the compiler's log */
    CLTUNE_ERROR_DRIVER,    /* the driver refused an allocation, a copy or a launch */
    CLTUNE_ERROR_MEMORY,    /* of the host */
    CLTUNE_ERROR_INPUT,     /* a model's run met an index or a size out of range, or overflowed float16 */
    CLTUNE_ERROR_CANCELLED  /* by the function that cltune_set_progress was given */
} cltune_status;

/* Clear it with memset, then set what differs. */
typedef struct {
    struct _cl_command_queue *queue; /* to work in your own queue, its context and its device */
    const char *device;              /* without a queue: a part of the device's name. Default: a GPU, else any */
    const char *cache_directory;     /* where binaries are kept between runs. It is made, with its parents */
    const char *library;             /* the path of OpenCL; also CLTUNE_OPENCL_LIBRARY. Default: the usual places */
} cltune_options;

/* `options` may be NULL. After a failure too, `*runtime` serves cltune_error and must be closed. */
cltune_status cltune_open(const cltune_options *options, cltune_runtime **runtime);
/* Waits for the queue, and releases the runtime with all its executables. NULL is allowed. */
void cltune_close(cltune_runtime *runtime);
/* What the latest failure was, in words. */
const char *cltune_error(const cltune_runtime *runtime);
struct _cl_command_queue *cltune_queue(const cltune_runtime *runtime);
/* Such as "float32". */
const char *cltune_dtype_name(cltune_dtype dtype);

/* From a plan of an exported header. Only its strings must outlive the call, so a cltune_storage need not. */
cltune_status cltune_build(cltune_runtime *runtime, const cltune_plan *plan, cltune_executable **executable);
/* From a plan in the wire format, which is copied. That format gives tensors no sizes, and values no defaults. */
cltune_status cltune_load(cltune_runtime *runtime, const void *bytes, size_t size, cltune_executable **executable);
/* NULL is allowed. */
void cltune_release(cltune_executable *executable);

/* Uses your own buffer for a tensor or for scratch, or your own image where a kernel takes one. It is retained. */
cltune_status cltune_set_buffer(cltune_executable *executable, const char *name, struct _cl_mem *buffer);
/* Gives a tensor a new buffer. Only a tensor of a loaded plan that is never written needs this. */
cltune_status cltune_allocate(cltune_executable *executable, const char *name, size_t size);
/* Sets a number that is no part of the problem, such as "scale". */
cltune_status cltune_set_value(cltune_executable *executable, const char *name, const void *value, size_t size);
/* Both copy the first `size` bytes of a tensor and wait. A tensor that has no buffer gets one when it is written.
 * Reading a model's output gives the error of its latest run, if that had one. */
cltune_status cltune_write(cltune_executable *executable, const char *name, const void *data, size_t size);
cltune_status cltune_read(cltune_executable *executable, const char *name, void *data, size_t size);

/* Enqueues the plan's preparation. cltune_run does so itself at first, and after a buffer that the preparation uses
 * was set or written. So it is needed only when constant weights change in a buffer of your own. */
cltune_status cltune_prepare(cltune_executable *executable);
/* Starts the state afresh, which else lasts from run to run and from size to size. */
cltune_status cltune_reset(cltune_executable *executable);
/* Allocates what the plan still lacks, enqueues its steps, flushes the queue, and does not wait. From a model's third
 * run on, a GPU that can replays the launches whose buffers have not changed. CLTUNE_WITHOUT=replay stops that. */
cltune_status cltune_run(cltune_executable *executable);
/* Waits for all that is enqueued. It gives the error of a model's run that nothing has reported yet, but it reads no
 * output, so it misses most overflows of float16. */
cltune_status cltune_finish(cltune_runtime *runtime);

/* ---- Models, from the file that `cltune export --format bundle` writes ---- */

/* A size that the model leaves open. */
typedef struct {
    const char *name;
    size_t low, high;
    const char *values; /* all that it may have, as --dim takes them: "1..512", "1,8" */
} cltune_dim;

/* An input or an output. It is dense, in the model's own type and order of axes. `shape` and `bytes` follow
 * cltune_set_dim, and until then are those for the largest sizes. Where a model's sizes depend on data, cltune_run
 * waits for them and sets those of the outputs, which are 0 until then. */
typedef struct {
    const char *name;   /* in the model */
    const char *buffer; /* its name for cltune_write, cltune_read and cltune_set_buffer */
    cltune_dtype dtype;
    unsigned rank;
    const size_t *shape;
    size_t bytes;
    const void *fixed; /* NULL, or the only values of this input that the plan serves, as shapes depend on them */
    const char *const *dims; /* for each axis: NULL, or the name of the dimension that it is */
    size_t capacity;         /* the most bytes at any size, which a buffer of your own must have */
} cltune_tensor;

/* A language model, with the one sequence of tokens that it keeps. */
typedef struct {
    size_t context, vocabulary; /* the most tokens in the sequence, and the number of ids */
    const int32_t *end_tokens;  /* with which it ends a text or its turn */
    size_t end_count;
    const int32_t *tokens; /* the sequence so far */
    size_t length;
} cltune_language;

/* All of it lasts as long as its executable. */
typedef struct {
    cltune_executable *executable;
    const char *device; /* of those that it was made for, the one that is most like this */
    const cltune_tensor *inputs, *outputs;
    unsigned input_count, output_count;
    const cltune_dim *dims;
    unsigned dim_count;
    unsigned fallback_count; /* steps whose first config does not run here */
    const cltune_language *language; /* NULL unless it is a language model */
} cltune_model;

/* While a model is loaded, that thread calls `progress` now and then, with the part that is done, from 0 to 1. If that
 * returns other than 0, loading ends once the builds under way have. `progress` may be NULL. */
void cltune_set_progress(cltune_runtime *runtime, int (*progress)(void *user, double done), void *user);
/* Checks the file, builds its programs and uploads its weights. Then write the inputs, run, and read the outputs. */
cltune_status cltune_load_model(cltune_runtime *runtime, const char *path, cltune_model *model);
/* The same from any source, such as an asset. `next` gives the count of bytes that it has read, and 0 at the end. */
cltune_status cltune_read_model(cltune_runtime *runtime, size_t (*next)(void *source, void *data, size_t size),
                                void *source, cltune_model *model);
/* Needed for each dimension that has several values, before the inputs are written. It builds nothing. */
cltune_status cltune_set_dim(cltune_executable *executable, const char *name, size_t size);
/* Starts the random operators anew. Those without a seed of their own take this one, in place of one from the clock. */
void cltune_set_seed(const cltune_model *model, uint32_t seed);
/* Waits for the latest run, and gives the error that reading all its outputs would. For outputs in your own buffers. */
cltune_status cltune_check(const cltune_model *model);

/* ---- Language models. These calls take the place of cltune_write, cltune_run and cltune_read, and they wait. A full
 * context or a token outside the vocabulary is a CLTUNE_ERROR_INPUT, and the sequence stays as it was. ---- */

/* Clear it with memset, then set what differs. */
typedef struct {
    size_t max_tokens;
    /* NULL, or it gets each new token, and ends the generation by returning other than 0. It must not use the model. */
    int (*take)(void *user, int32_t token);
    void *user;
    const int32_t *stop; /* these end it, and are not appended. NULL stands for the model's end tokens */
    size_t stop_count;
} cltune_generation;

/* Appends the tokens. `logits` may be NULL, or gets a float for each id: those after the sequence's last token. */
cltune_status cltune_logits(const cltune_model *model, const int32_t *tokens, size_t count, float *logits);
/* Appends the tokens, and then the likeliest one again and again, which the device chooses. */
cltune_status cltune_generate(const cltune_model *model, const int32_t *tokens, size_t count,
                              const cltune_generation *generation);
/* Forgets all but the first `keep` tokens. cltune_reset forgets them all. */
cltune_status cltune_rewind(const cltune_model *model, size_t keep);

#ifdef __cplusplus
}
#endif

#endif
