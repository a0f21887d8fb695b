// bull-board on Express, with one connection for all its queues. Arguments: Redis's URL, a port, the queues.
const { createBullBoard } = require("@bull-board/api");
const { BullMQAdapter } = require("@bull-board/api/bullMQAdapter");
const { ExpressAdapter } = require("@bull-board/express");
const { Queue } = require("bullmq");
const express = require("express");
const Redis = require("ioredis");

const [url, port, ...names] = process.argv.slice(2);
const connection = new Redis(url, { maxRetriesPerRequest: null });
connection.setMaxListeners(0);
const serverAdapter = new ExpressAdapter();
createBullBoard({ queues: names.map((name) => new BullMQAdapter(new Queue(name, { connection }))), serverAdapter });
express().use(serverAdapter.getRouter()).listen(Number(port), "127.0.0.1");
