// Vectors of WIDTH elements, where a width of 1 is a plain number.
#pragma once

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

#if WIDTH == 1
#define VECTOR(type) type
#define LOAD(from) (*(from))
#define STORE(value, to) (*(to) = (value))
#else
#define VECTOR(type) PASTE(type, WIDTH)
#define LOAD(from) PASTE(vload, WIDTH)(0, from)
#define STORE(value, to) PASTE(vstore, WIDTH)(value, 0, to)
#endif
