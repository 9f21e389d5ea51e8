// Runs in a worker thread. Takes one pod through a batch system's reports, and tells what shows after each step.
import { parentPort } from 'node:worker_threads';
import { running } from '../../reliability/backend.js';
import { clock } from './clock.js';
import { World } from './world.js';

const world = new World({ hooks: ['features', 'watchPods'], slowestMs: 0 });
const report = (fields) => world.backend.set(world.backend.started[0], fields);
const steps = [
  [() => world.create('a', false), 100],
  [() => report({ id: 'job 1' }), 100],
  [() => report({ waiting: { reason: 'Queued', message: 'queued' } }), 20],
  [() => undefined, 1000],
  [() => report({ waiting: undefined, host: 'c1' }), 100],
  [() => report({ containers: [running()] }), 20],
];

world.backend.firstReport = () => ({});
await clock.tickAsync(1000);
const shown = [];
for (const [step, waitMs] of steps) {
  step();
  await clock.tickAsync(waitMs);
  const { phase, message, conditions } = world.api.pods.get('a').status;
  const handedOver = conditions?.find(({ type }) => type === 'podferry/HandedOver');
  shown.push([message ? `${phase}: ${message}` : phase, handedOver ? (handedOver.message ?? '') : 'unwritten']);
}
parentPort.postMessage(shown);
