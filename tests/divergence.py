"""This generates random control flow, to compare the emulator's reconvergence with a GPU's."""

import random


def generate_divergent_kernel(seed):
    """Return a kernel of random branches, loops and early exits, named after its seed."""
    rng = random.Random(seed)

    def value(loops):
        terms = [f"t * {rng.randint(1, 9)}", f"t / {rng.choice([2, 3, 8, 32])}", "n", *loops]
        return f"({' + '.join(rng.sample(terms, 2))})"

    def statement(depth, loops):
        test = f"{value(loops)} % {rng.randint(2, 7)} < {rng.randint(1, 2)}"
        kinds = ["load", "store"]
        kinds += ["if", "else", "for", "switch"] if depth < 3 else []
        kinds += ["break", "continue"] if loops else []
        kinds += ["return"] if depth == 2 else []
        match rng.choice(kinds):
            case "load":
                return f"sum = sum * 3 + s[{value(loops)} * {rng.choice([1, 2, 8])} % 1024];"
            case "store":
                return f"s[{value(loops)} * {rng.choice([1, 4, 32])} % 1024] = sum;"
            case "if":
                return f"if ({test}) {block(depth, loops)}"
            case "else":
                return f"if ({test}) {block(depth, loops)} else {block(depth, loops)}"
            case "for":
                i = f"i{depth}"
                head = f"for (int {i} = 0; {i} < {value(loops)} % 6; ++{i})"
                return f"{head} {block(depth, [*loops, i])}"
            case "switch":
                cases = " ".join(f"case {k}: {block(2, loops)} break;" for k in range(5))
                return f"switch ({value(loops)} % 6) {{ {cases} }}"
            case "return":
                return f"if ({value(loops)} % 23 == 7) return;"
            case word:
                return f"if ({test}) {word};"

    def block(depth, loops):
        return f"{{ {' '.join(statement(depth + 1, loops) for _ in range(rng.randint(1, 3)))} }}"

    body = "\n  ".join(statement(0, []) for _ in range(4))
    return f"""extern "C" __global__ void divergent{seed}(int* out, int n) {{
  __shared__ int s[1024];
  const int t = threadIdx.x;
  int sum = t;
  s[t] = out[t];
  {body}
  out[t] = sum + s[t * 5 % 1024];
}}
"""
