import * as library from "pg-boss";
import { obey, perform } from "./common.mjs";

const PgBoss = library.PgBoss ?? library.default;
const boss = new PgBoss({ connectionString: process.env.DATABASE_URL, instanceHeartbeatSeconds: 1 });
await boss.start();

await obey({
  async add(queue, payloads, { delay, retries }) {
    await boss.createQueue(queue);
    for (const payload of payloads) {
      await boss.send(queue, payload, { retryLimit: retries, retryDelay: 600, ...(delay && { startAfter: delay }) });
    }
  },
  async work() {
    const options = { pollingIntervalSeconds: 0.5, localConcurrency: 8 };
    await boss.work("mail", options, ([job]) => perform(job.data));
  },
  async counts() {
    const jobs = await boss.findJobs("mail");
    const count = (...states) => jobs.filter((job) => states.includes(job.state)).length;
    return { waiting: count("created", "retry"), dead: count("failed"), processed: count("completed") };
  },
});
