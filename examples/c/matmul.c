/* Multiplies two float matrices with a plan from an exported header, and checks the product on the host.
 *
 *   cltune matmul --shape 256x256x256 --table t.json
 *   cltune export t.json --format c -o cltune_table.h
 *   cc -std=c99 -Wall -Werror -I. examples/c/matmul.c -lOpenCL -o matmul
 *   ./matmul 256 256 256    # the tuned plan
 *   ./matmul 100 37 59      # any other shape works too
 */
#include "cltune_table.h"
#include "run_plan.h"

/* Small whole numbers, so that the product is exact in whichever order it is summed. */
static float *random_matrix(size_t elements) {
    float *matrix = (float *)malloc(elements * sizeof(float));
    check(matrix ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY, "malloc");
    for (size_t i = 0; i < elements; i++) matrix[i] = (float)(rand() % 7 - 3);
    return matrix;
}

static size_t count_errors(const float *lhs, const float *rhs, const float *out, size_t m, size_t n, size_t k) {
    size_t errors = 0;
    for (size_t row = 0; row < m; row++) {
        for (size_t col = 0; col < n; col++) {
            float sum = 0;
            for (size_t i = 0; i < k; i++) sum += lhs[row * k + i] * rhs[i * n + col];
            errors += out[row * n + col] != sum;
        }
    }
    return errors;
}

int main(int argc, char **argv) {
    const cltune_table *table = cltune_tuned();
    cltune_matmul problem;
    memset(&problem, 0, sizeof problem);
    problem.m = argc > 1 ? atoi(argv[1]) : 256;
    problem.n = argc > 2 ? atoi(argv[2]) : problem.m;
    problem.k = argc > 3 ? atoi(argv[3]) : problem.m;

    cltune_storage storage;
    const cltune_plan *plan = cltune_plan_matmul(table, &problem, &storage);
    if (!plan) {
        fprintf(stderr, "usage: %s [M N K], with positive sizes and under 2^31 elements in a matrix\n", argv[0]);
        return 2;
    }
    printf("%s: %s\n", plan->problem, plan->config);

    cl_int status;
    cl_device_id device = find_device(table);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "clCreateContext");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "clCreateCommandQueue");
    runner r = runner_create(context, device, queue, plan);

    const size_t m = (size_t)problem.m, n = (size_t)problem.n, k = (size_t)problem.k, size = sizeof(float);
    float *lhs = random_matrix(m * k), *rhs = random_matrix(k * n), *out = random_matrix(m * n);
    check(clEnqueueWriteBuffer(queue, runner_tensor(&r, "lhs"), CL_TRUE, 0, m * k * size, lhs, 0, NULL, NULL), "lhs");
    check(clEnqueueWriteBuffer(queue, runner_tensor(&r, "rhs"), CL_TRUE, 0, k * n * size, rhs, 0, NULL, NULL), "rhs");
    runner_prepare(&r);
    runner_run(&r);
    check(clEnqueueReadBuffer(queue, runner_tensor(&r, "out"), CL_TRUE, 0, m * n * size, out, 0, NULL, NULL), "out");

    const size_t errors = count_errors(lhs, rhs, out, m, n, k);
    if (errors) printf("%lu elements are wrong\n", (unsigned long)errors);
    else printf("The product is correct.\n");

    free(lhs);
    free(rhs);
    free(out);
    runner_release(&r);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return errors != 0;
}
