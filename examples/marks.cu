// Marks two phases of a CUDA program, one bound by arithmetic and one by memory.
//
//     nvcc -O2 -arch=native -I "$(powerbench exec --include-dir)" examples/marks.cu -o marks
//     powerbench exec -- ./marks
//
// The host queues all the work at once and only then waits. The marks are in the stream, so they follow the GPU.
// The program prints each phase's time by CUDA's events, to set beside that of its windows.
#include <cstdio>
#include <cstdlib>

#include <cuda_runtime.h>

#include "powerbench_marks.h"

constexpr int kValues = 1 << 26, kBlock = 256, kSteps = 4096;
constexpr int kRounds = 3, kMultiplies = 40, kCopies = 250;

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
    std::exit(1);
}

__global__ void multiply(float *values) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    float value = values[index] + index;
    for (int step = 0; step < kSteps; step++) value = fmaf(value, -0.9999f, 0.37f);
    values[index] = value;
}

// Reverses the values, eight times over so that one launch lasts long enough.
__global__ void copy(const volatile float *from, volatile float *to) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    for (int pass = 0; pass < 8; pass++) {
        int place = (index + pass * (kValues / 8)) % kValues;
        to[place] = from[kValues - 1 - place];
    }
}

int main() {
    float *values, *copies;
    cudaStream_t stream;
    cudaEvent_t edges[2 * kRounds + 1];
    check(cudaMalloc(&values, kValues * sizeof(float)));
    check(cudaMalloc(&copies, kValues * sizeof(float)));
    check(cudaStreamCreate(&stream));
    for (cudaEvent_t &edge : edges) check(cudaEventCreate(&edge));
    check(cudaMemsetAsync(values, 0, kValues * sizeof(float), stream));

    // A kernel is loaded at its first launch, which is kept out of the windows.
    multiply<<<kValues / kBlock, kBlock, 0, stream>>>(values);
    copy<<<kValues / kBlock, kBlock, 0, stream>>>(values, copies);

    powerbench_begin_on(stream, "solve");
    check(cudaEventRecord(edges[0], stream));
    for (int round = 0; round < kRounds; round++) {
        powerbench_begin_on(stream, "multiply");
        for (int launch = 0; launch < kMultiplies; launch++) multiply<<<kValues / kBlock, kBlock, 0, stream>>>(values);
        powerbench_count_on(stream, "flops", 2.0 * kSteps * kValues * kMultiplies);
        powerbench_end_on(stream, "multiply");
        check(cudaEventRecord(edges[2 * round + 1], stream));

        powerbench_begin_on(stream, "copy");
        for (int launch = 0; launch < kCopies; launch++) copy<<<kValues / kBlock, kBlock, 0, stream>>>(values, copies);
        powerbench_count_on(stream, "bytes", 2.0 * 8 * sizeof(float) * kValues * kCopies);
        powerbench_end_on(stream, "copy");
        check(cudaEventRecord(edges[2 * round + 2], stream));
    }
    powerbench_end_on(stream, "solve");
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream));

    float total_ms[2] = {0, 0};
    for (int phase = 0; phase < 2 * kRounds; phase++) {
        float phase_ms;
        check(cudaEventElapsedTime(&phase_ms, edges[phase], edges[phase + 1]));
        total_ms[phase % 2] += phase_ms;
    }
    std::printf("multiply %.4f s\ncopy %.4f s\n", total_ms[0] / 1000, total_ms[1] / 1000);
    return 0;
}
