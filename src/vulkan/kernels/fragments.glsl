// Cooperative matrices of M x K by K x N. Which lane has which element is not known, so anything
// but a product or an element-wise operation goes through shared memory.

#define LeftFragment coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RightFragment coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SumFragment coopmat<f32, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

int subgroup() { return int(gl_SubgroupID); }
