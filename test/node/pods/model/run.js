// Runs in a worker thread, since it replaces the clock and Math.random.
import { parentPort, workerData } from 'node:worker_threads';
import fc from 'fast-check';
import { clock } from './clock.js';
import { World } from './world.js';

const name = fc.constantFrom('a', 'b');
const step = (weight, ...parts) => ({ weight, arbitrary: fc.tuple(fc.constant(parts[0]), ...parts.slice(1)) });

const ACTIONS = {
  create: (world, pod, needsSecret) => world.create(pod, needsSecret),
  delete: ({ api }, pod, grace) => api.deletePod(pod, grace),
  reuse(world, pod) {
    world.api.deletePod(pod, 0);
    world.create(pod, false);
  },
  progress: (world, pod, exitCode) => world.progress(pod, exitCode),
  lose: (world, pod) => world.lose(pod),
  clearReady: ({ api }, pod) => api.clearReady(pod),
  createSecret: ({ api }) => api.createSecret(),
  faults({ faults }, kind, rate) {
    faults[kind] = rate;
  },
  switchBackend: (world) => world.switchBackend(),
  answerWrongly: (world, kind, ms) => world.answerWrongly(kind, ms),
  restartApi: ({ api }) => api.restart(),
  restartNode(world) {
    world.keepNodes(0);
    world.startNode();
  },
  overlap(world) {
    world.keepNodes(1);
    world.startNode();
  },
};

const steps = fc.array(
  fc.tuple(
    fc.oneof(
      step(6, 'create', name, fc.boolean()),
      step(3, 'delete', name, fc.constantFrom(0, 30)),
      step(2, 'reuse', name),
      step(6, 'progress', name, fc.constantFrom(0, 3)),
      step(1, 'lose', name),
      step(1, 'clearReady', name),
      step(2, 'createSecret'),
      step(2, 'faults', fc.constantFrom('api', 'provider'), fc.constantFrom(0, 0.3, 1)),
      step(2, 'switchBackend'),
      step(
        3,
        'answerWrongly',
        fc.constantFrom('partial', 'unknown', 'malformed', 'garbage'),
        fc.constantFrom(500, 40_000),
      ),
      step(1, 'restartApi'),
      step(2, 'restartNode'),
      step(1, 'overlap'),
    ),
    fc.constantFrom(0, 1, 10, 50, 300, 2000, 8000),
  ),
  { maxLength: 30, size: 'max' },
);

const setting = fc.record({
  hooks: fc.subarray(['backendId', 'features', 'stopPod', 'updatePod', 'watchPods']),
  slowestMs: fc.constantFrom(5, 100, 1500),
  luck: fc.integer({ min: 1, max: 2 ** 30 }),
});

const totals = { runs: 0, starts: 0 };

async function play({ luck, ...options }, script) {
  let state = luck;
  Math.random = () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
  const world = new World(options);
  for (const [[action, ...args], waitMs] of script) {
    ACTIONS[action](world, ...args);
    await clock.tickAsync(waitMs);
  }
  world.faults = { api: 0, provider: 0 };
  world.keepNodes(1);
  world.api.createSecret();
  world.wrongAnswers.until = 0;
  world.reached = world.backend;
  await clock.tickAsync(35_000);
  world.writeOffOtherBackend();
  await clock.tickAsync(workerData.settleMs);
  world.checkSettled();
  const stopped = world.stop();
  await clock.tickAsync(5000);
  await stopped;
  if (clock.countTimers() > 0) world.violation(`${clock.countTimers()} timers outlive the node`);
  clock.reset();
  totals.runs += 1;
  totals.starts += world.backend.started.length;
  if (world.violations.length > 0) throw new Error(world.violations.join('\n'));
}

await fc.assert(fc.asyncProperty(setting, steps, play), {
  seed: workerData.seed,
  numRuns: workerData.runs,
  includeErrorInReport: true,
});
parentPort.postMessage(totals);
