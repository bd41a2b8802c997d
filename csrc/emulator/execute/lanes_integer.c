#include "lane_functions.h"

#include "../isa/vector_integer.def"
