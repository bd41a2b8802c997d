// Four threads share one copy of a model's weights. Each runs it on inputs of zeros.
#include <gfxpack.hpp>

#include <cstdlib>
#include <future>
#include <iostream>

// An axis that varies gets the size that the command line gave.
static std::vector<gfxpack::Output> run(const gfxpack::Model &model, int64_t size) {
    const gfxpack_entry *entry = gfxpack_model_entry(model.get(), 0);
    std::vector<std::vector<char>> zeros;
    std::vector<gfxpack_tensor> inputs;
    while (const gfxpack_tensor_info *info = gfxpack_entry_input(entry, inputs.size())) {
        std::vector<int64_t> shape(info->shape, info->shape + info->rank);
        for (int64_t &axis : shape)
            if (axis < 0) axis = size;
        zeros.emplace_back(info->max_bytes);
        inputs.push_back(gfxpack::tensor(zeros.back().data(), info->dtype, shape));
    }
    return gfxpack::Context(model).run(inputs);
}

int main(int argc, char **argv) try {
    if (argc < 2 || argc > 4) {
        std::cerr << "usage: " << argv[0] << " BUNDLE [DEVICE [SIZE]]\n";
        return 2;
    }
    gfxpack::Model model(argv[1], argc > 2 ? argv[2] : "auto");
    int64_t size = argc > 3 ? std::atoll(argv[3]) : 1;

    std::vector<std::future<std::vector<gfxpack::Output>>> runs;
    for (int thread = 0; thread < 4; thread++)
        runs.push_back(std::async(std::launch::async, run, std::cref(model), size));
    for (auto &finished : runs)
        for (const gfxpack::Output &output : finished.get()) {
            std::cout << output.name << ": " << output.size() << " values";
            if (output.size() && output.dtype == GFXPACK_FLOAT32)
                std::cout << ", the last " << output.data<float>()[output.size() - 1];
            if (output.size() && output.dtype == GFXPACK_INT32)
                std::cout << ", the last " << output.data<int32_t>()[output.size() - 1];
            std::cout << "\n";
        }
} catch (const gfxpack::Error &error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
}
