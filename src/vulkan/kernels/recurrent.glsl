// ir::Recurrent, with a workgroup for each sequence and direction. For each step, teams take the
// dot products with the state, and then each thread updates its units.
#include "teams.glsl"

TEAM_REDUCTION(sum_of_team, Sum, op_add)

const int kPlain = 0, kGru = 1, kGruResetAfter = 2, kLstm = 3, kLstmCoupled = 4;

// The vectors that a workgroup keeps in the workspace. Each gate's dot products follow.
const int kHidden = 0, kMemory = 1, kResetState = 2, kProducts = 3;

Index sequence, direction;

Index kept(int vector, int unit) { return (block() * (kProducts + GATES) + vector) * SIZE + unit; }

/// In the order of ir::Activation::Kind.
Sum activate(int kind, Sum alpha, Sum beta, Sum x) {
  switch (kind) {
    case 0: return op_sigmoid(x);
    case 1: return op_tanh(x);
    case 2: return x < 0 ? Sum(0) : x;
    case 3: return alpha * x + beta;
    case 4: return x < 0 ? alpha * x : x;
    case 5: return x <= alpha ? Sum(0) : x;
    case 6: return alpha * op_tanh(beta * x);
    case 7: return op_minimum(op_maximum(alpha * x + beta, Sum(0)), Sum(1));
    case 8: return x < 0 ? alpha * op_expm1(x) : x;
    case 9: return x / (1 + abs(x));
    default: return (x < 0 ? Sum(0) : x) + op_log1p(op_exp(-abs(x)));
  }
}

Sum clipped(Sum x) { return op_minimum(op_maximum(x, -CLIP), CLIP); }
Sum f(Sum x) { return activate(ACTIVATION_0, clipped(x)); }
Sum g(Sum x) { return activate(ACTIVATION_1, clipped(x)); }
Sum h(Sum x) { return activate(ACTIVATION_2, x); }

void multiply_gates(int first_gate, int gates, int state) {
  memory_barrier();
  for (int done = 0; done < gates * SIZE; done += TEAMS) {
    const int line = first_gate * SIZE + min(done + team_in_block(), gates * SIZE - 1);
    Sum sum = 0;
    for (int i = member(); i < SIZE; i += TEAM)
      sum += read_weight((direction * GATES * SIZE + line) * SIZE + i) * read_kept(kept(state, i));
    sum = sum_of_team(sum);
    if (member() == 0 && done + team_in_block() < gates * SIZE)
      write_kept(kept(kProducts, line), sum);
  }
  memory_barrier();
}

Sum given(Index time, int gate, int unit) {
  return read_input((((time * BATCH + sequence) * DIRECTIONS + direction) * GATES + gate) * SIZE +
                    unit);
}
Sum product_for(int gate, int unit) { return read_kept(kept(kProducts + gate, unit)); }
Sum gate_of(Index time, int gate, int unit) {
  return given(time, gate, unit) + product_for(gate, unit);
}
Sum vector_of(int which, int unit) {
  return read_vector((direction * VECTORS + which) * SIZE + unit);
}

// Without peepholes there are zeros, which must not turn an infinite cell into NaN.
Sum peeping(Index time, int gate, int unit, Sum memory) {
  const Sum peephole = vector_of(gate, unit);
  return f(gate_of(time, gate, unit) + (peephole == 0 ? peephole : peephole * memory));
}

Sum next_hidden(Index time, int unit) {
  if (CELL == kPlain) return f(gate_of(time, 0, unit) + vector_of(0, unit));
  if (CELL >= kLstm) {
    Sum memory = read_kept(kept(kMemory, unit));
    const Sum admit = peeping(time, 0, unit, memory);
    const Sum keep = CELL == kLstmCoupled ? 1 - admit : peeping(time, 2, unit, memory);
    memory = keep * memory + admit * g(gate_of(time, 3, unit));
    write_kept(kept(kMemory, unit), memory);
    return peeping(time, 1, unit, memory) * h(memory);
  }
  Sum recalled = product_for(2, unit) + vector_of(0, unit);
  if (CELL == kGruResetAfter) recalled *= f(gate_of(time, 1, unit));
  const Sum keep = f(gate_of(time, 0, unit));
  return (1 - keep) * g(given(time, 2, unit) + recalled) + keep * read_kept(kept(kHidden, unit));
}

Index slab_offset(Index slab, int unit) {
  return ((slab * DIRECTIONS + direction) * BATCH + sequence) * SIZE + unit;
}

#define EACH_OWN_UNIT for (int unit = thread(); unit < SIZE; unit += THREADS)

void recurrent() {
  sequence = block();
  direction = peel(sequence, DIRECTIONS);
#if HAS_LENGTHS
  const Index steps = Index(read_length(sequence));
#else
  const Index steps = STEPS;
#endif
  EACH_OWN_UNIT EACH(state, STATES)
      write_kept(kept(state, unit), read_initial(slab_offset(state, unit)));
  for (Index step = 0; step < steps; ++step) {
    const Index time = BACKWARD == 1 || direction > 0 ? steps - 1 - step : step;
    multiply_gates(0, CELL == kGru ? 2 : GATES, kHidden);
    if (CELL == kGru) {
      EACH_OWN_UNIT write_kept(kept(kResetState, unit),
                               f(gate_of(time, 1, unit)) * read_kept(kept(kHidden, unit)));
      multiply_gates(2, 1, kResetState);
    }
    EACH_OWN_UNIT {
      const Sum hidden = next_hidden(time, unit);
      write_kept(kept(kHidden, unit), hidden);
      write_output(slab_offset(time, unit), hidden);
    }
  }
  EACH_OWN_UNIT {
    for (Index time = steps; time < STEPS; ++time) write_output(slab_offset(time, unit), Sum(0));
    EACH(state, STATES)
      write_output(slab_offset(STEPS + state, unit), read_kept(kept(state, unit)));
  }
}
