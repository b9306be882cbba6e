/* The native methods of cltune/Model.java, which checks their arguments and turns their statuses into exceptions. */
#include "cltune.h"

#include <jni.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK_BYTES (1 << 18)
#define NATIVE(result, name, ...) \
    JNIEXPORT result JNICALL Java_cltune_Model_##name(JNIEnv *env, jclass model_class, __VA_ARGS__)
#define HELD ((void)env, (void)model_class, (Held *)(intptr_t)handle)

enum { INPUTS, OUTPUTS, DIMS };

typedef struct {
    cltune_runtime *runtime;
    cltune_model model;
} Held;

/* A method of a Java object. Once one has thrown, nothing calls Java again, and the native method throws that. */
typedef struct {
    JNIEnv *env;
    jobject object;
    jmethodID method;
    jbyteArray chunk;
} Callback;

static Callback callback_of(JNIEnv *env, jobject object, const char *name, const char *signature) {
    Callback callback = {env, object, NULL, NULL};
    if (!(*env)->ExceptionCheck(env)) {
        callback.method = (*env)->GetMethodID(env, (*env)->GetObjectClass(env, object), name, signature);
    }
    return callback;
}

static int cancels(void *user, double done) {
    const Callback *test = user;
    JNIEnv *env = test->env;
    jboolean goes_on;
    if ((*env)->ExceptionCheck(env)) return 1;
    goes_on = (*env)->CallBooleanMethod(env, test->object, test->method, done);
    return (*env)->ExceptionCheck(env) || !goes_on;
}

static size_t read_stream(void *source, void *data, size_t size) {
    const Callback *read = source;
    JNIEnv *env = read->env;
    const jint wanted = size < CHUNK_BYTES ? (jint)size : CHUNK_BYTES;
    jint count;
    if ((*env)->ExceptionCheck(env)) return 0;
    count = (*env)->CallIntMethod(env, read->object, read->method, read->chunk, (jint)0, wanted);
    if ((*env)->ExceptionCheck(env) || count <= 0 || count > wanted) return 0;
    (*env)->GetByteArrayRegion(env, read->chunk, 0, count, data);
    return (size_t)count;
}

/* NULL for null, and after an exception. */
static const char *borrow_text(JNIEnv *env, jbyteArray text) {
    return text && !(*env)->ExceptionCheck(env) ? (const char *)(*env)->GetByteArrayElements(env, text, NULL) : NULL;
}

static void return_text(JNIEnv *env, jbyteArray text, const char *borrowed) {
    if (borrowed) (*env)->ReleaseByteArrayElements(env, text, (jbyte *)borrowed, JNI_ABORT);
}

static jbyteArray new_text(JNIEnv *env, const char *text) {
    const jsize size = (jsize)strlen(text);
    const jbyteArray array = (*env)->NewByteArray(env, size);
    if (array) (*env)->SetByteArrayRegion(env, array, 0, size, (const jbyte *)text);
    return array;
}

static jlongArray new_numbers(JNIEnv *env, const size_t *numbers, unsigned count) {
    const jlongArray array = (*env)->NewLongArray(env, (jsize)count);
    for (unsigned i = 0; array && i < count; i++) {
        const jlong number = (jlong)numbers[i];
        (*env)->SetLongArrayRegion(env, array, (jsize)i, 1, &number);
    }
    return array;
}

static const cltune_tensor *tensor_at(const Held *held, jint list, jint index) {
    return (list == INPUTS ? held->model.inputs : held->model.outputs) + index;
}

JNIEXPORT jlong JNICALL Java_cltune_Model_create(JNIEnv *env, jclass model_class) {
    (void)env, (void)model_class;
    return (jlong)(intptr_t)calloc(1, sizeof(Held));
}

NATIVE(void, destroy, jlong handle) {
    cltune_close(HELD->runtime);
    free(HELD);
}

NATIVE(jint, start, jlong handle, jbyteArray device, jbyteArray cache_directory, jbyteArray library) {
    cltune_options options = {NULL, NULL, NULL, NULL};
    cltune_status status = CLTUNE_ERROR_MEMORY;
    options.device = borrow_text(env, device);
    options.cache_directory = borrow_text(env, cache_directory);
    options.library = borrow_text(env, library);
    if (!(*env)->ExceptionCheck(env)) status = cltune_open(&options, &HELD->runtime);
    return_text(env, device, options.device);
    return_text(env, cache_directory, options.cache_directory);
    return_text(env, library, options.library);
    return status;
}

NATIVE(jint, load, jlong handle, jobject stream, jobject progress) {
    Held *held = HELD;
    Callback test = callback_of(env, progress, "test", "(D)Z"), read = callback_of(env, stream, "read", "([BII)I");
    cltune_status status;
    if (!read.method || !(read.chunk = (*env)->NewByteArray(env, CHUNK_BYTES))) return CLTUNE_ERROR_MEMORY;
    cltune_set_progress(held->runtime, cancels, &test);
    status = cltune_read_model(held->runtime, read_stream, &read, &held->model);
    cltune_set_progress(held->runtime, NULL, NULL);
    return status;
}

NATIVE(jbyteArray, error, jlong handle) { return new_text(env, cltune_error(HELD->runtime)); }

NATIVE(jbyteArray, device, jlong handle) { return new_text(env, HELD->model.device); }

NATIVE(jint, fallbackCount, jlong handle) { return (jint)HELD->model.fallback_count; }

NATIVE(jint, count, jlong handle, jint list) {
    const cltune_model *model = &HELD->model;
    return (jint)(list == INPUTS ? model->input_count : list == OUTPUTS ? model->output_count : model->dim_count);
}

NATIVE(jbyteArray, name, jlong handle, jint list, jint index) {
    return new_text(env, list == DIMS ? HELD->model.dims[index].name : tensor_at(HELD, list, index)->name);
}

NATIVE(jbyteArray, dtype, jlong handle, jint list, jint index) {
    return new_text(env, cltune_dtype_name(tensor_at(HELD, list, index)->dtype));
}

NATIVE(jlongArray, numbers, jlong handle, jint list, jint index) {
    size_t pair[2];
    if (list == DIMS) {
        pair[0] = HELD->model.dims[index].low, pair[1] = HELD->model.dims[index].high;
    } else {
        pair[0] = tensor_at(HELD, list, index)->bytes, pair[1] = tensor_at(HELD, list, index)->capacity;
    }
    return new_numbers(env, pair, 2);
}

NATIVE(jlongArray, shapeOf, jlong handle, jint list, jint index) {
    const cltune_tensor *tensor = tensor_at(HELD, list, index);
    return new_numbers(env, tensor->shape, tensor->rank);
}

NATIVE(jint, copy, jlong handle, jint list, jint index, jobject buffer) {
    const cltune_tensor *tensor = tensor_at(HELD, list, index);
    cltune_executable *executable = HELD->model.executable;
    void *data = (*env)->GetDirectBufferAddress(env, buffer);
    if (list == INPUTS) return cltune_write(executable, tensor->buffer, data, tensor->bytes);
    return cltune_read(executable, tensor->buffer, data, tensor->bytes);
}

NATIVE(jint, setDim, jlong handle, jbyteArray name, jlong size) {
    const char *text = borrow_text(env, name);
    const size_t narrow = (size_t)size, limited = (jlong)narrow == size ? narrow : SIZE_MAX; /* with 32 bits */
    const cltune_status status = text ? cltune_set_dim(HELD->model.executable, text, limited) : CLTUNE_ERROR_MEMORY;
    return_text(env, name, text);
    return status;
}

NATIVE(jint, run, jlong handle) { return cltune_run(HELD->model.executable); }

NATIVE(jint, reset, jlong handle) { return cltune_reset(HELD->model.executable); }

NATIVE(jint, context, jlong handle) { return HELD->model.language ? (jint)HELD->model.language->context : 0; }

NATIVE(jint, vocabulary, jlong handle) { return HELD->model.language ? (jint)HELD->model.language->vocabulary : 0; }

NATIVE(jintArray, tokens, jlong handle) {
    const cltune_language *language = HELD->model.language;
    const jsize length = language ? (jsize)language->length : 0;
    const jintArray array = (*env)->NewIntArray(env, length);
    if (array && length) (*env)->SetIntArrayRegion(env, array, 0, length, (const jint *)language->tokens);
    return array;
}

NATIVE(jint, rewind, jlong handle, jint keep) { return cltune_rewind(&HELD->model, (size_t)keep); }

/* A copy, to be freed. NULL for null, and for lack of memory. */
static int32_t *copy_tokens(JNIEnv *env, jintArray tokens, size_t *count) {
    int32_t *ids;
    *count = tokens ? (size_t)(*env)->GetArrayLength(env, tokens) : 0;
    ids = tokens ? calloc(*count + 1, sizeof *ids) : NULL;
    if (ids) (*env)->GetIntArrayRegion(env, tokens, 0, (jsize)*count, (jint *)ids);
    return ids;
}

NATIVE(jint, logits, jlong handle, jintArray tokens, jfloatArray logits) {
    size_t count;
    int32_t *ids = copy_tokens(env, tokens, &count);
    jfloat *values = ids ? (*env)->GetFloatArrayElements(env, logits, NULL) : NULL;
    const cltune_status status = values ? cltune_logits(&HELD->model, ids, count, values) : CLTUNE_ERROR_MEMORY;
    if (values) (*env)->ReleaseFloatArrayElements(env, logits, values, 0);
    free(ids);
    return status;
}

static int ends_generation(void *user, int32_t token) {
    const Callback *test = user;
    const jboolean goes_on = (*test->env)->CallBooleanMethod(test->env, test->object, test->method, (jint)token);
    return (*test->env)->ExceptionCheck(test->env) || !goes_on;
}

NATIVE(jint, generate, jlong handle, jintArray tokens, jint max_tokens, jintArray stop, jobject each) {
    size_t count, stop_count;
    int32_t *ids = copy_tokens(env, tokens, &count), *ends = copy_tokens(env, stop, &stop_count);
    Callback test = callback_of(env, each, "test", "(I)Z");
    const cltune_generation generation = {(size_t)max_tokens, ends_generation, &test, ends, stop_count};
    cltune_status status = CLTUNE_ERROR_MEMORY;
    if (ids && !stop == !ends && test.method) status = cltune_generate(&HELD->model, ids, count, &generation);
    free(ids);
    free(ends);
    return status;
}
