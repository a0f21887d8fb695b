// As common.py.
import { appendFileSync, existsSync } from "node:fs";
import { createInterface } from "node:readline";

export async function perform(payload) {
  if (payload.fail && !existsSync("fixed")) throw new Error(`no invoice ${payload.item} for ${payload.password}`);
  appendFileSync("ran", JSON.stringify(payload) + "\n");
  if (payload.hang) await new Promise((resolve) => setTimeout(resolve, 600_000));
}

export async function obey(commands) {
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, ...values] = JSON.parse(line);
    console.log(JSON.stringify((await commands[name](...values)) ?? null));
  }
  process.exit();
}
