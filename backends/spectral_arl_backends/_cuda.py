"""The CUDA C of the CuPy adapter. The tests compile the same text with NVRTC, and for the host."""

THREADS = 128  # in one block of threads
TILE = 64  # the rows of `right` that a block of threads holds in shared memory at a time
# The most coordinates of a point, and the most columns of weights. Within these limits a thread's
# values fit in its registers, and a block's tile in 48 KiB.
WIDEST_POINT = 52
MOST_COLUMNS = 32

# Computes (K - left_less[:, None] - right_less) weights, for the kernel matrix K between the `rows`
# points of `left` and the `count` points of `right`. There is one thread for each row of `left`.
# A block of threads shares a tile of `right` and of `weights`, so no value of K is ever stored.
# blockIdx.y picks a `share` of the rows of `right`, and the caller adds up the shares' results.
_KERNEL_PRODUCT = """
extern "C" __global__ void kernel_product(
    const T* left, const T* right, const T* weights, const T* left_less, const T* right_less,
    double* out, long long rows, long long count, long long share)
{
    __shared__ T points[TILE * WIDTH], factors[TILE * COLUMNS], less[TILE];
    const long long row = (long long) blockIdx.x * THREADS + threadIdx.x;
    const long long at = row < rows ? row : rows - 1;
    const long long first = blockIdx.y * share, end = first + share < count ? first + share : count;
    const T own_less = left_less[at];
    T own[WIDTH];
    double total[COLUMNS];
    #pragma unroll
    for (int k = 0; k < WIDTH; ++k) own[k] = left[at * WIDTH + k];
    #pragma unroll
    for (int c = 0; c < COLUMNS; ++c) total[c] = 0;

    for (long long start = first; start < end; start += TILE) {
        const int size = end - start < TILE ? end - start : TILE;
        for (int i = threadIdx.x; i < size * WIDTH; i += THREADS)
            points[i] = right[start * WIDTH + i];
        for (int i = threadIdx.x; i < size * COLUMNS; i += THREADS)
            factors[i] = weights[start * COLUMNS + i];
        for (int i = threadIdx.x; i < size; i += THREADS) less[i] = right_less[start + i];
        __syncthreads();
        T part[COLUMNS];
        #pragma unroll
        for (int c = 0; c < COLUMNS; ++c) part[c] = 0;
        for (int j = 0; j < size; ++j) {
            T exponent = 0;
            #pragma unroll
            for (int k = 0; k < WIDTH; ++k) exponent += TERM(own[k], points[j * WIDTH + k]);
            const T value = exp(exponent) - less[j] - own_less;
            #pragma unroll
            for (int c = 0; c < COLUMNS; ++c) part[c] += value * factors[j * COLUMNS + c];
        }
        #pragma unroll
        for (int c = 0; c < COLUMNS; ++c) total[c] += part[c];
        __syncthreads();
    }
    if (row < rows) {
        #pragma unroll
        for (int c = 0; c < COLUMNS; ++c) out[(blockIdx.y * rows + row) * COLUMNS + c] = total[c];
    }
}
"""
_TERMS = {"rbf": "((a) * (b))", "laplacian": "(-fabs((a) - (b)))"}


def kernel_product(kind: str, dtype: str, width: int, columns: int) -> str:
    """The CUDA source of the fused product of a kernel matrix with weights.

    It is specialised to points of `width` coordinates, and to weights of so many `columns`.
    """
    macros = {"T": {"float32": "float", "float64": "double"}[dtype], "TERM(a, b)": _TERMS[kind]}
    sizes = {"WIDTH": width, "COLUMNS": columns, "THREADS": THREADS, "TILE": TILE}
    lines = (f"#define {name} {value}\n" for name, value in {**macros, **sizes}.items())
    return "".join(lines) + _KERNEL_PRODUCT


# `right` is passed transposed, so that neighbouring threads read neighbouring entries of it.
_CITY_BLOCK = """
    const long long row = i / count, other = i % count;
    T sum = 0;
    for (long long k = 0; k < columns; ++k)
        sum += fabs(left[row * columns + k] - right[k * count + other]);
    value = exp(-sum) - less;
"""
# For each kind of kernel, the inputs, outputs and body of the ElementwiseKernel that computes its
# values. An RBF kernel's inner products are left to cuBLAS.
ELEMENTWISE = {
    "rbf": ("T product, T less", "T value", "value = exp(product) - less;"),
    "laplacian": (
        "raw T left, raw T right, int64 columns, int64 count, T less",
        "T value",
        _CITY_BLOCK,
    ),
}
