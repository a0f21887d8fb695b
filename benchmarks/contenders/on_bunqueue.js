// bunqueue's embedded engine, in the roles of __main__.py. Its SQLite is always at synchronous = NORMAL.
import { Queue, Worker, shutdownManager } from "bunqueue/client";

const JOBS = Number(process.env.BENCH_JOBS);
const JOBS_PER_BULK_CALL = 5000;
const store = { embedded: true, dataPath: process.env.BENCH_ADDRESS };
const opts = { durable: true }; // By default an acknowledged job waits in memory for a later write.
const queue = new Queue("default", store);

function startStopwatch() {
  const began = performance.now();
  const cpuBegan = process.cpuUsage();
  return () => {
    const { user, system } = process.cpuUsage(cpuBegan);
    return { jobs: JOBS - 1, seconds: (performance.now() - began) / 1e3, cpu_s: (user + system) / 1e6 };
  };
}

async function timed(enqueue, step) {
  const calls = Array.from({ length: JOBS }, (_, number) => [number, "someone@example.com", performance.now()]);
  await enqueue(calls.slice(0, 1));
  const stop = startStopwatch();
  for (let start = 1; start < JOBS; start += step) await enqueue(calls.slice(start, start + step));
  return stop();
}

const roles = {
  single: () => timed(([call]) => queue.add("job", { call }, opts), 1),

  bulk: () =>
    timed((calls) => queue.addBulk(calls.map((call) => ({ name: "job", data: { call }, opts }))), JOBS_PER_BULK_CALL),

  async waiting() {
    const { waiting, active, delayed, failed } = await queue.getJobCountsAsync();
    return waiting + active + delayed + failed;
  },

  async work() {
    const seen = new Set();
    const { promise, resolve } = Promise.withResolvers();
    let stop;
    const job = async ({ data }) => {
      if (!stop) {
        console.log("started");
        stop = startStopwatch();
      }
      if (seen.add(data.call[0]).size === JOBS) resolve(stop());
    };
    const worker = new Worker("default", job, { ...store, concurrency: 100, batchSize: 1000 });
    const result = await promise;
    await worker.close();
    return result;
  },
};

console.log(JSON.stringify(await roles[process.argv[2]]()));
shutdownManager();
process.exit();
