/* Reading the values that plans, models and requests are made of. */
#include "runtime/wire.h"

INTERNAL int require(Reader *reader, int condition, const char *fault) {
    if (!condition && !reader->fault) reader->fault = fault;
    return !reader->fault;
}

INTERNAL uint64_t little_endian(const unsigned char *bytes, size_t size) {
    uint64_t number = 0;
    while (size--) number = number << 8 | bytes[size];
    return number;
}

static uint64_t read_compact(Reader *reader) {
    uint64_t number = 0;
    for (int shift = 0; require(reader, reader->next < reader->end, "it ends early"); shift += 7) {
        const unsigned char byte = *reader->next++;
        if (!require(reader, shift < 63 || byte <= 1, "a number is out of range")) break;
        number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return number;
    }
    return 0;
}

INTERNAL uint64_t read_number(Reader *reader) {
    if (reader->is_compact) return read_compact(reader);
    if (!require(reader, reader->end - reader->next >= 8, "it ends early")) return 0;
    reader->next += 8;
    return little_endian(reader->next - 8, 8);
}

INTERNAL size_t read_below(Reader *reader, uint64_t limit) {
    const uint64_t number = read_number(reader);
    return require(reader, number < limit && (size_t)number == number, "a number is out of range") ? (size_t)number : 0;
}

INTERNAL size_t read_size(Reader *reader) { return read_below(reader, UINT64_MAX); }

INTERNAL unsigned read_count(Reader *reader, size_t least) {
    const size_t count = read_below(reader, INT32_MAX);
    const int fits = count <= (size_t)(reader->end - reader->next) / (reader->is_compact ? (least + 7) / 8 : least);
    return require(reader, fits, "a count is out of range") ? (unsigned)count : 0;
}

INTERNAL const unsigned char *read_bytes(Reader *reader, size_t *size) {
    *size = read_count(reader, 1);
    reader->next += *size;
    return reader->next - *size;
}

INTERNAL Reader read_section(Reader *reader) {
    size_t size;
    const unsigned char *start = read_bytes(reader, &size);
    const Reader section = {start, start + size, reader->fault, reader->is_compact};
    return section;
}

INTERNAL const char *read_text(Reader *reader) {
    size_t size;
    const unsigned char *text = read_bytes(reader, &size);
    return require(reader, size && !text[size - 1], "a string has no end") ? (const char *)text : "";
}

INTERNAL cltune_dtype dtype_called(Reader *reader, const char *name) {
    size_t index = 0;
    while (index < COUNT(DTYPES) && strcmp(DTYPES[index].name, name) != 0) index++;
    return require(reader, index < COUNT(DTYPES), "it names an unknown dtype") ? (cltune_dtype)index : CLTUNE_FLOAT32;
}
