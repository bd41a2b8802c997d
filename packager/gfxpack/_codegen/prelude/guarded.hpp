// A load from an array that is too large for `load_if`, and that may be empty in a given run.

namespace guarded {

template <class T> DEVICE T load(const char *address, bool exists) {
    return exists ? *(const T *)address : T();
}

} // namespace guarded
