// Calls one release of BullMQ or Bull. Each line of input is [function, ...arguments], and gets one line back.
const [release, port, prefix] = process.argv.slice(2);
const library = require(release);
const isBull = release === "bull";
const connection = { host: "127.0.0.1", port: Number(port) };
const queues = {};
const ran = [];
let isMended = false;

const queue = (name) =>
  (queues[name] ??= isBull
    ? new library(name, { redis: connection, prefix })
    : new library.Queue(name, { connection, prefix }));

async function run(job, token) {
  if (job.data.log) await job.log(job.data.log);
  if (job.data.fail && !isMended) throw new Error(job.data.fail);
  if (job.data.hang) await new Promise(() => {});
  if (job.data.putOff) {
    await job.moveToDelayed(Date.now() + 3600_000, token);
    throw new library.DelayedError();
  }
  ran.push(job.data);
  return { echo: job.data };
}

const functions = {
  async add(name, data, options = {}, count = 1) {
    const jobs = await queue(name).addBulk(Array(count).fill({ name: "send", data, opts: options }));
    return `${name}:${jobs[0].id}`;
  },
  async work(name, { concurrency = 1, ...options } = {}) {
    if (isBull) new library(name, { redis: connection, prefix, ...options }).process("*", concurrency, (job) => run(job));
    else await new library.Worker(name, run, { connection, prefix, concurrency, drainDelay: 1, ...options }).waitUntilReady();
  },
  async listen(name) {
    await new library.QueueEvents(name, { connection, prefix }).waitUntilReady();
  },
  async flow(name, data) {
    const children = [{ name: "part", queueName: name, data }];
    const tree = await new library.FlowProducer({ connection, prefix }).add({ name: "whole", queueName: name, children });
    return `${name}:${tree.children[0].job.id}`;
  },
  queue: (name, method, ...rest) => queue(name)[method](...rest),
  mend: (to = true) => (isMended = to),
  ran: () => ran.splice(0),
};

(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const [name, ...rest] = JSON.parse(line);
    console.log(JSON.stringify((await functions[name](...rest)) ?? null));
  }
  process.exit();
})();
