// Arrays that grow at their end.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Makes room for one more element in an array, given as the address of its pointer.
bool grow_array(void *array, size_t count, size_t element_bytes);
