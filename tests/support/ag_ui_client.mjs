// Plays turns through the protocol's own client, which checks every event. Prints where each left it.
import { createRequire } from "node:module";

const [folder, url, turns] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${folder}/`)("@ag-ui/client");
const agent = new HttpAgent({ url, threadId: "t", headers: { "x-user": "ann" } });
for (const { say, payload, steer } of JSON.parse(turns)) {
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  const status = payload ? "resolved" : "cancelled";
  const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status, payload }));
  const events = [];
  const onEvent = async ({ event }) => {
    if (steer && event.type === "TEXT_MESSAGE_START" && !events.includes(event.type)) {
      const headers = { "x-user": "ann", "content-type": "application/json" };
      await fetch(`${url}threads/t/messages`, { method: "POST", headers, body: JSON.stringify({ text: steer }) });
    }
    events.push(event.type);
  };
  await agent.runAgent(resume.length ? { resume } : {}, { onEvent });
  console.log(JSON.stringify({ events, messages: agent.messages, interrupts: agent.pendingInterrupts }));
}
