// Runs .armnn files on the real Arm NN's CpuRef, each in a child process, so that a crash spoils only its own case.
//
// Each argument is a folder with `model.armnn`, the names in `inputs.txt` and `outputs.txt`, and the raw `input_N`.
// It gains the raw `output_N`, and `bindings.txt` with each binding's id and shape; or else `failure.txt`.
// It builds against 20.08 and 23.08. BACKENDS is the folder that holds CpuRef, or "" for the system's.
#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<uint8_t>;

Bytes contents(const fs::path& path) {
    Bytes bytes(fs::file_size(path));
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(bytes.data()), bytes.size());
    return bytes;
}

std::vector<std::string> lines(const fs::path& path) {
    std::vector<std::string> found;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) found.push_back(line);
    return found;
}

void describe(std::ostream& report, const armnnDeserializer::BindingPointInfo& binding) {
    const armnn::TensorShape& shape = binding.m_TensorInfo.GetShape();
    report << binding.m_BindingId;
    for (unsigned axis = 0; axis < shape.GetNumDimensions(); ++axis) report << ' ' << shape[axis];
    report << '\n';
}

void run(const fs::path& folder) {
    auto reader = armnnDeserializer::IDeserializer::Create();
    auto network = reader->CreateNetworkFromBinary(contents(folder / "model.armnn"));
    armnn::IRuntime::CreationOptions options;
    options.m_DynamicBackendsPath = BACKENDS;
    auto runtime = armnn::IRuntime::Create(options);
    auto optimized = armnn::Optimize(*network, {armnn::Compute::CpuRef}, runtime->GetDeviceSpec());
    armnn::NetworkId loaded = 0;
    std::string complaint;
    if (runtime->LoadNetwork(loaded, std::move(optimized), complaint) == armnn::Status::Failure) {
        throw std::runtime_error("LoadNetwork: " + complaint);
    }

    std::ofstream report(folder / "bindings.txt");
    std::deque<Bytes> given, results;
    armnn::InputTensors feeds;
    for (const std::string& name : lines(folder / "inputs.txt")) {
        auto binding = reader->GetNetworkInputBindingInfo(0, name);
        describe(report, binding);
        given.push_back(contents(folder / ("input_" + std::to_string(given.size()))));
        if (given.back().size() != binding.m_TensorInfo.GetNumBytes()) throw std::length_error(name);
        try {
            runtime->GetInputTensorInfo(loaded, binding.m_BindingId);
        } catch (const armnn::InvalidArgumentException&) {
            continue;  // Optimize drops an input that nothing reads
        }
#if ARMNN_MAJOR_VERSION > 22  // 20.08 has no such flag, and 23.08 demands it of an input
        binding.m_TensorInfo.SetConstant();
#endif
        feeds.push_back({binding.m_BindingId, armnn::ConstTensor(binding.m_TensorInfo, given.back().data())});
    }
    armnn::OutputTensors fetches;
    for (const std::string& name : lines(folder / "outputs.txt")) {
        const auto binding = reader->GetNetworkOutputBindingInfo(0, name);
        describe(report, binding);
        results.emplace_back(binding.m_TensorInfo.GetNumBytes());
        fetches.push_back({binding.m_BindingId, armnn::Tensor(binding.m_TensorInfo, results.back().data())});
    }

    if (runtime->EnqueueWorkload(loaded, feeds, fetches) == armnn::Status::Failure) {
        throw std::runtime_error("EnqueueWorkload failed");
    }
    for (size_t index = 0; index < results.size(); ++index) {
        std::ofstream file(folder / ("output_" + std::to_string(index)), std::ios::binary);
        file.write(reinterpret_cast<const char*>(results[index].data()), results[index].size());
    }
}

}  // namespace

int main(int count, char** arguments) {
    for (const fs::path folder : std::vector<std::string>(arguments + 1, arguments + count)) {
        if (fork() == 0) {
            std::freopen((folder / "log.txt").c_str(), "w", stdout);
            dup2(STDOUT_FILENO, STDERR_FILENO);
            armnn::ConfigureLogging(true, false, armnn::LogSeverity::Warning);
            try {
                run(folder);
            } catch (const std::exception& error) {
                std::ofstream(folder / "failure.txt") << error.what();
            }
            return 0;
        }
        int status = 0;
        if (wait(&status) < 0) return 1;
        if (WIFSIGNALED(status)) std::ofstream(folder / "failure.txt") << strsignal(WTERMSIG(status));
    }
}
