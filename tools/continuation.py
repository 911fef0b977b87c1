"""Output tokens for five prompts on SmolLM3: uncut, and cut at 8 tokens and continued."""

from agentloop import Agent, Budget, Model

from .provision import real_model

PROMPTS = (
    "How many legs do five spiders have?",
    "What is the capital of Australia?",
    "How many minutes are there in three hours?",
    "What day comes two days after Friday?",
    "Which planet is closest to the Sun?",
)


def main() -> None:
    agent = Agent(Model(f"local:{real_model()}", temperature=0))
    print("| Prompt | Uncut | Cut + continued | Same trace and answer |\n|---|---|---|---|")
    for prompt in PROMPTS:
        whole, cut = (agent.run_sync(prompt, budget=Budget(max_tokens=n)) for n in (None, 8))
        first = sum(recovery.usage.output_tokens for recovery in cut.recoveries)
        same = (whole.reasoning, whole.output) == (cut.reasoning, cut.output)
        counts = f"{whole.usage.output_tokens} | {first} + {cut.usage.output_tokens - first}"
        print(f"| {prompt} | {counts} | {'yes' if same else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
