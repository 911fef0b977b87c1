"""Output tokens for ten prompts on a real llama-server: uncut, and cut at 8 tokens and continued."""

from agentloop import Agent, Budget, Model

from .provision import program, smol_model

PROMPTS = (
    "What is 15% of 80?",
    "How many legs do five spiders have?",
    "Which is heavier, a litre of water or a litre of oil?",
    "What is the capital of Australia?",
    "How many minutes are there in three hours?",
    "Is 91 a prime number?",
    "What day comes two days after Friday?",
    "A book costs 12 euros. What do four cost?",
    "Which planet is closest to the Sun?",
    "What is half of 46?",
)


def main() -> None:
    program("llama-server")
    agent = Agent(Model(f"local:{smol_model('1.7B')}", temperature=0))
    print("| Prompt | Uncut | Cut + continued | Same trace and answer |\n|---|---|---|---|")
    for prompt in PROMPTS:
        whole, cut = (agent.run_sync(prompt, budget=Budget(max_tokens=n)) for n in (None, 8))
        first = sum(recovery.usage.output_tokens for recovery in cut.recoveries)
        same = (whole.reasoning, whole.output) == (cut.reasoning, cut.output)
        counts = f"{whole.usage.output_tokens} | {first} + {cut.usage.output_tokens - first}"
        print(f"| {prompt} | {counts} | {'yes' if same else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
