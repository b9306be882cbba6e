/* Building and caching programs. It makes the same calls to the driver as tuner/device/builds/programs.py. */
#include "runtime/programs.h"

INTERNAL void drop_programs(cltune_runtime *rt, Program **first) {
    while (*first) {
        Program *program = *first;
        *first = program->next;
        if (program->handle) rt->cl.ReleaseProgram(program->handle);
        clear(&program->key);
        free(program);
    }
}

#define OLD_POCL \
    "this driver's compiler is older than the processor, as the PoCL from pip is on AMD's Zen 5. Install your " \
    "system's PoCL (apt install pocl-opencl-icd) or Intel's CPU runtime (pip install intel-opencl-rt), and use " \
    "that. "

/* Finishes a program that clCreateProgram... gave with this code. After a failure it is released and NULL. */
static cltune_status finish_program(cltune_runtime *rt, cl_program *program, cl_int code, const char *options) {
    Bytes log = {0};
    cl_int ignored;
    const char *text;
    if (code) {
        *program = NULL;
        return fail(rt, CLTUNE_ERROR_BUILD, "the driver refused the program: %s (%d)", error_name(code), (int)code);
    }
    if (!(code = rt->cl.BuildProgram(*program, 1, &rt->device, options, NULL, NULL))) return CLTUNE_OK;
    APPEND_INFO(ignored, &log, rt->cl.GetProgramBuildInfo, *program, rt->device, CL_PROGRAM_BUILD_LOG);
    text = !ignored && log.data ? log.data : "";
    fail(rt, CLTUNE_ERROR_BUILD, "%sclBuildProgram failed: %s (%d)\n%s",
         strstr(text, "unknown target CPU") ? OLD_POCL : "", error_name(code), (int)code, text);
    clear(&log);
    rt->cl.ReleaseProgram(*program);
    *program = NULL;
    return CLTUNE_ERROR_BUILD;
}

static cltune_status from_binary(cltune_runtime *rt, const char *binary, size_t size, cl_program *program) {
    const unsigned char *bytes = (const unsigned char *)binary;
    cl_int code;
    *program = rt->cl.CreateProgramWithBinary(rt->context, 1, &rt->device, &size, &bytes, NULL, &code);
    return finish_program(rt, program, code, "");
}

INTERNAL cltune_status from_source(cltune_runtime *rt, const char *source, const char *options, const char *further,
                                   cl_program *program) {
    Bytes all = {0};
    cl_int code;
    cltune_status status;
    append_text(&all, options);
    append_text(&all, further);
    if (!all.failed) *program = rt->cl.CreateProgramWithSource(rt->context, 1, &source, NULL, &code);
    status = all.failed ? no_memory(rt) : finish_program(rt, program, code, all.data);
    clear(&all);
    return status;
}

/* A program has a binary for each device of its context, and only ours was built. */
INTERNAL cltune_status append_binary(cltune_runtime *rt, cl_program program, Bytes *binary) {
    cl_device_id devices[MAX_DEVICES];
    char *binaries[MAX_DEVICES] = {NULL};
    size_t sizes[MAX_DEVICES] = {0}, count = 0, own = 0;
    TRY(CALL(rt, GetProgramInfo, program, CL_PROGRAM_DEVICES, sizeof devices, devices, &count));
    count /= sizeof *devices;
    TRY(CALL(rt, GetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, count * sizeof *sizes, sizes, NULL));
    while (own + 1 < count && devices[own] != rt->device) own++;
    if (!sizes[own]) return fail(rt, CLTUNE_ERROR_BUILD, "the driver gives no binary for the program");
    if (!(binaries[own] = extend(binary, sizes[own]))) return no_memory(rt);
    return CALL(rt, GetProgramInfo, program, CL_PROGRAM_BINARIES, count * sizeof *binaries, binaries, NULL);
}

static cltune_status compile(cltune_runtime *rt, const char *source, const char *options, cl_program *program) {
    const char *target = starts_with(options, PTX_OPTION) ? options + strlen(PTX_OPTION) : NULL;
    const size_t target_size = target ? strcspn(target, " ") : 0;
    Bytes ptx = {0}, edited = {0};
    cltune_status status;
    /* PoCL prints warnings to stderr. */
    TRY(from_source(rt, source, target ? target + target_size : options, rt->keep_warnings ? "" : " -w", program));
    if (!target) return CLTUNE_OK;
    status = append_binary(rt, *program, &ptx);
    rt->cl.ReleaseProgram(*program);
    *program = NULL;
    if (!status) retarget(&ptx, target, target_size, &edited);
    if (!status) status = edited.failed ? no_memory(rt) : from_binary(rt, edited.data, edited.size, program);
    clear(&ptx);
    clear(&edited);
    return status;
}

static cltune_status compile_packed(cltune_runtime *rt, const cltune_program *plain, const Packing *packing,
                                    cl_program *program) {
    Bytes ptx = {0}, edited = {0};
    cl_program built = NULL;
    cltune_status status;
    TRY(get_program(rt, plain, NULL, NULL, &built));
    status = append_binary(rt, built, &ptx);
    rt->lacks_ptx = status || !strstr(ptx.data, ".entry");
    if (!status && !pack_ptx(&ptx, packing, &edited)) status = fail(rt, CLTUNE_ERROR_BUILD, "the binary is no PTX");
    if (!status) status = edited.failed ? no_memory(rt) : from_binary(rt, edited.data, edited.size, program);
    clear(&ptx);
    clear(&edited);
    return status;
}

/* A file of the cache holds a key, its binary, and the checksum of both, since drivers crash on a damaged binary.
 * Losing the cache costs time only, so failures here are passed over. */
static void read_cached(cltune_runtime *rt, const char *path, Program *program) {
    FILE *file = fopen(path, "rb");
    const size_t key_size = program->key.size + 1;
    Bytes stored = {0};
    char block[4096];
    uint32_t crc;
    if (!file) return;
    for (size_t size; !stored.failed && (size = fread(block, 1, sizeof block, file));) append(&stored, block, size);
    fclose(file);
    if (stored.size > key_size + sizeof crc && memcmp(stored.data, program->key.data, key_size) == 0) {
        const size_t size = stored.size - sizeof crc;
        crc = checksum(rt, stored.data, size);
        if (memcmp(&crc, stored.data + size, sizeof crc) == 0) {
            from_binary(rt, stored.data + key_size, size - key_size, &program->handle);
        }
    }
    clear(&stored);
}

static void write_cached(cltune_runtime *rt, const char *path, const Program *program) {
    Bytes stored = {0};
    append(&stored, program->key.data, program->key.size + 1);
    if (!append_binary(rt, program->handle, &stored)) {
        const uint32_t crc = checksum(rt, stored.data, stored.size);
        append(&stored, &crc, sizeof crc);
        if (!stored.failed) replace_file(path, &stored);
    }
    clear(&stored);
}

/* Some Mali drivers compile in clCreateKernel, and a binary that is read before that lacks the machine code. */
static void finish_compiling(cltune_runtime *rt, cl_program program) {
    Bytes names = {0};
    cl_int code;
    APPEND_INFO(code, &names, rt->cl.GetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
    for (size_t at = 0, length; !code && at < names.size && names.data[at]; at += length + 1) {
        cl_kernel kernel;
        names.data[at + (length = strcspn(names.data + at, ";"))] = 0;
        if ((kernel = rt->cl.CreateKernel(program, names.data + at, &code))) rt->cl.ReleaseKernel(kernel);
    }
    clear(&names);
}

static cltune_status fill_program(cltune_runtime *rt, Program *program, const cltune_program *wanted,
                                  const Packing *packing, const Bytes *binary, const char *source) {
    Bytes path = {0};
    cltune_status status = CLTUNE_OK;
    int cached = 0;
    if (binary && binary->size && !from_binary(rt, binary->data, binary->size, &program->handle)) return CLTUNE_OK;
    if (rt->cache_directory.size) {
        char name[32];
        const unsigned long crc = checksum(rt, program->key.data, program->key.size);
        snprintf(name, sizeof name, "/%08lx-%lx.bin", crc, (unsigned long)program->key.size);
        append_text(&path, rt->cache_directory.data);
        append_text(&path, name);
        cached = !path.failed;
    }
    if (cached) read_cached(rt, path.data, program);
    if (!program->handle) {
        status = packing ? compile_packed(rt, wanted, packing, &program->handle)
                         : compile(rt, source, wanted->options, &program->handle);
        if (!status) finish_compiling(rt, program->handle);
        if (!status && cached && rt->store_binaries) write_cached(rt, path.data, program);
    }
    clear(&path);
    return status;
}

/* Gives where the source starts in it. */
static size_t make_key(const cltune_runtime *rt, const cltune_program *wanted, const Packing *packing, Bytes *key) {
    size_t source_at;
    append(key, rt->identity.data, rt->identity.size);
    append(key, wanted->options, strlen(wanted->options) + 1);
    if (packing) {
        append(key, packing->kernel, strlen(packing->kernel) + 1);
        for (unsigned i = 0; i < packing->count; i++) append_number(key, ",", packing->offsets[i]);
        append_number(key, " in ", packing->bytes);
        append(key, "", 1);
    }
    source_at = key->size;
    for (unsigned i = 0; i < wanted->piece_count; i++) append_text(key, wanted->pieces[i]);
    return source_at;
}

/* The link to that program, or the list's last. */
static Program **find_program(cltune_runtime *rt, const Bytes *key) {
    Program **link = &rt->programs;
    while (*link && ((*link)->key.size != key->size || memcmp((*link)->key.data, key->data, key->size) != 0)) {
        link = &(*link)->next;
    }
    return link;
}

INTERNAL int has_program(cltune_runtime *rt, const cltune_program *wanted, const Packing *packing) {
    Bytes key = {0};
    make_key(rt, wanted, packing, &key);
    const int found = !key.failed && *find_program(rt, &key);
    clear(&key);
    return found;
}

INTERNAL cltune_status get_program(cltune_runtime *rt, const cltune_program *wanted, const Packing *packing,
                                   const Bytes *binary, cl_program *handle) {
    Program *program = calloc(1, sizeof *program), **link;
    cltune_status status = CLTUNE_OK;
    size_t source_at;
    Bytes *key;
    if (!program) return no_memory(rt);
    source_at = make_key(rt, wanted, packing, key = &program->key);
    link = find_program(rt, key);
    if (*link && !key->failed) {
        drop_programs(rt, &program);
        program = *link;
        *link = program->next;
    } else if ((status = key->failed ? no_memory(rt)
                                     : fill_program(rt, program, wanted, packing, binary, key->data + source_at))) {
        drop_programs(rt, &program);
        return status;
    }
    program->next = rt->programs;
    rt->programs = program;
    *handle = program->handle;
    link = &rt->programs;
    for (unsigned kept = 0; *link && kept < rt->kept_programs; kept++) link = &(*link)->next;
    drop_programs(rt, link);
    return CLTUNE_OK;
}
