// Lets one kernel source compile as CUDA C++ and as OpenCL C. It is put before every kernel.
#ifdef __OPENCL_VERSION__
typedef uint u32;
typedef ulong u64;
#define U64(digits) digits##UL
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define HELPER static inline
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define ITEM ((u32)get_local_id(0))
#define GROUP ((u32)get_group_id(0))
#define GROUP_SIZE ((u32)get_local_size(0))
#define FLOAT_FROM_BITS as_float
#define FMA fma
#else
typedef unsigned int u32;
typedef unsigned long long u64;
#define U64(digits) digits##ULL
#define KERNEL extern "C" __global__
#define GLOBAL
#define SHARED __shared__
#define HELPER static __device__ inline
#define BARRIER() __syncthreads()
#define ITEM threadIdx.x
#define GROUP blockIdx.x
#define GROUP_SIZE blockDim.x
#define FLOAT_FROM_BITS __uint_as_float
#define FMA fmaf
#endif
