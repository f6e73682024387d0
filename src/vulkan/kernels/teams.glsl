// A workgroup as teams of TEAM threads, a power of two. A team's members are adjacent threads, or
// with ACROSS its teams are. Reductions have barriers, so every thread must come to them.

#define TEAMS (THREADS / TEAM)
#define MEMBER_STRIDE (ACROSS == 1 ? TEAMS : 1)

int member() { return thread() / MEMBER_STRIDE % TEAM; }
int team_in_block() { return ACROSS == 1 ? thread() % TEAMS : thread() / TEAM; }
Index team() { return block() * TEAMS + team_in_block(); }

// The value of the lane whose number differs by `mask`.
#if SUBGROUP > 1
f32 exchange(f32 x, int mask) { return subgroupShuffleXor(x, mask); }
i32 exchange(i32 x, int mask) { return subgroupShuffleXor(x, mask); }
u32 exchange(u32 x, int mask) { return subgroupShuffleXor(x, mask); }
u64 exchange(u64 x, int mask) { return packUint2x32(subgroupShuffleXor(unpackUint2x32(x), mask)); }
i64 exchange(i64 x, int mask) { return i64(exchange(u64(x), mask)); }
#if FLOAT64
f64 exchange(f64 x, int mask) { return uint64BitsToDouble(exchange(doubleBitsToUint64(x), mask)); }
#endif
#else
#define exchange(x, mask) x
#endif

/// Combines `x` among the members that share a subgroup.
#define COMBINE_IN_SUBGROUP(x, combine)                                                            \
  [[unroll]] for (int mask = MEMBER_STRIDE; mask < min(MEMBER_STRIDE * TEAM, SUBGROUP); mask *= 2) \
  x = combine(x, exchange(x, mask))

/// Defines a function that gives each member the combination of all their values.
#define TEAM_REDUCTION(name, T, combine)                                                   \
  shared T name##_of_threads[THREADS];                                                     \
  T name(T x) {                                                                            \
    COMBINE_IN_SUBGROUP(x, combine);                                                       \
    const int apart = max(MEMBER_STRIDE, SUBGROUP), end = MEMBER_STRIDE * TEAM;            \
    if (end <= apart) return x;                                                            \
    barrier();                                                                             \
    name##_of_threads[thread()] = x;                                                       \
    barrier();                                                                             \
    const int first = thread() & ~(end - apart);                                           \
    x = name##_of_threads[first];                                                          \
    for (int i = apart; i < end; i += apart) x = combine(x, name##_of_threads[first + i]); \
    return x;                                                                              \
  }
