"""The bundle: the one file that passes from the compiler to the runtime."""
