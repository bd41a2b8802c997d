#include "lock.h"

host_monitor emulator_lock = NEW_MONITOR;
