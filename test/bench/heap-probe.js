// Preloaded into the node. On SIGUSR2 it collects garbage and writes what is left.
import { renameSync, writeFileSync } from 'node:fs';
import { queryObjects } from 'node:v8';

const Timeout = setTimeout(() => undefined).constructor;
const file = process.env.BENCH_HEAP_FILE;

process.on('SIGUSR2', () => {
  // Unlike the list of active resources, this also finds timers that do not keep the process alive.
  const timers = queryObjects(Timeout, { format: 'count' });
  globalThis.gc();
  writeFileSync(`${file}.draft`, JSON.stringify({ timers, heapMB: process.memoryUsage().heapUsed / 1e6 }));
  renameSync(`${file}.draft`, file);
});
