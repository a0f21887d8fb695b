import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { obey, perform } from "./common.mjs";

const options = { connectionString: process.env.DATABASE_URL, logger: new Logger(() => () => {}) };
const utils = await makeWorkerUtils(options);
await utils.migrate();

await obey({
  async add(queue, payloads, { delay, retries }) {
    const runAt = delay ? new Date(Date.now() + delay * 1000) : undefined;
    for (const payload of payloads) await utils.addJob(queue, payload, { maxAttempts: retries ? 25 : 1, runAt });
  },
  async work() {
    await run({ ...options, concurrency: 2, pollInterval: 200, taskList: { mail: perform } });
  },
  async counts() {
    const query = `SELECT count(*) FILTER (WHERE is_available)::int AS waiting,
      count(*) FILTER (WHERE NOT is_available AND locked_at IS NULL)::int AS dead FROM graphile_worker._private_jobs`;
    return (await utils.withPgClient((client) => client.query(query))).rows[0];
  },
});
