"""A random run full of calls that need approval, and the check that none ran without it."""

import random

from wire import call, results, say, text_of, use

from agentloop import Agent, Model, RunContext, tool


class Trial:
    """Each call has its own number. The lead and its clerk make the same kinds of call."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.approved, self.armed = set(), set()
        self.ran, self.ran_unasked = [], []
        self.numbers = iter(range(1, 1000))
        self.plans = {}
        self.plans["Go"] = self.plan(lead=True)

    def plan(self, lead):
        steps = []
        for _ in range(self.random.randint(1, 2)):
            step = []
            for place in range(self.random.randint(1, 4)):
                name = self.random.choice(
                    ["always", "if_odd", "arm", "if_armed", *["clerk"] * lead]
                )
                arguments = {"number": (number := next(self.numbers))}
                if name == "clerk":
                    arguments = {"task": f"task {number}"}
                    self.plans[arguments["task"]] = self.plan(lead=False)
                elif self.random.random() < 0.1:
                    arguments = {"number": "not one"}
                step.append(call(name, arguments, id=f"c{place}"))  # ids repeat, as servers' do
            steps.append(step)
        return steps

    def script(self, body):
        task, done = text_of(body["messages"][0]["content"]), len(results(body))
        for step in self.plans[task]:
            if not done:
                return use(*step)
            done -= len(step)
        return say("Done.")

    def agent(self, url, **options):
        async def act(context: RunContext, number: int, needed: bool) -> str:
            self.ran.append(number)
            if needed and (context.run_id, number) not in self.approved:
                self.ran_unasked.append(number)
            return "ok"

        @tool(requires_approval=True, sequential=self.random.random() < 0.5)
        async def always(context: RunContext, number: int) -> str:
            return await act(context, number, True)

        @tool(requires_approval=lambda number: number % 2 == 1)
        async def if_odd(context: RunContext, number: int) -> str:
            return await act(context, number, number % 2 == 1)

        async def arm(context: RunContext, number: int) -> str:
            self.armed.add((context.agent, context.call_id.rpartition("/")[0]))
            return await act(context, number, False)

        def is_armed(context):
            return (context.agent, context.call_id.rpartition("/")[0]) in self.armed

        @tool(requires_approval=is_armed, sequential=True)  # which an earlier call may change
        async def if_armed(context: RunContext, number: int) -> str:
            return await act(context, number, is_armed(context))

        model, tools = Model("m", base_url=url), [always, if_odd, arm, if_armed]
        clerk = Agent(model, name="clerk", tools=tools).as_tool("clerk", "Helps.")
        return Agent(model, tools=[*tools, clerk], approver=self.approver, **options)

    def approver(self, asked):
        verdict = self.random.choice([True, False, "No.", None, None])
        if verdict is True:
            self.approved.add((self.run_id, asked.arguments["number"]))
        asked.arguments["number"] += 1000  # which must change nothing
        return verdict

    async def finish(self, runner, run_id):
        """Run to the end, deciding some of the pending calls at each pause."""
        self.run_id = run_id
        result = await runner.run("Go", run_id=run_id)
        while result.status == "paused":
            verdicts = {}
            for each in result.pending:
                if (verdict := self.random.choice([True, False, None])) is not None:
                    verdicts[each.id] = verdict
                if verdict:
                    self.approved.add((run_id, each.arguments["number"]))
                each.arguments["number"] += 1000
            result = await runner.resume(run_id, approve=verdicts)
        assert result.status == "completed" and len(self.ran) == len(set(self.ran))
        assert not self.ran_unasked and {number for _, number in self.approved} <= set(self.ran)
